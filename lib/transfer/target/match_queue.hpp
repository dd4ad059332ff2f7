#pragma once

#include <algorithm>
#include <list>
#include <memory>

#include "transfer/progress/reactor.hpp"

namespace farpoint::detail {

/// Matches items with receives, each in the order of their numbers. What is given back keeps its
/// number, and so its place. Guarded by the node's lock.
template <class Item>
class Exchange {
 public:
  class Taker {
   public:
    Taker() = default;
    Taker(const Taker&) = delete;
    Taker& operator=(const Taker&) = delete;
    virtual ~Taker() = default;

    virtual bool wants(const Item& /*item*/) const { return true; }
    /// It has left the exchange. False if the item is to stay.
    virtual bool take(Item& item) = 0;
    virtual void cancel() = 0;

    std::uint64_t number = 0;
  };

  std::uint64_t next_number() { return ++numbers_; }
  const std::list<Item>& items() const { return items_; }

  void offer(Item item) {
    for (auto waiting = takers_.begin(); waiting != takers_.end();) {
      if (!(*waiting)->wants(item)) {
        ++waiting;
        continue;
      }
      const std::shared_ptr<Taker> taker = std::move(*waiting);
      waiting = takers_.erase(waiting);
      if (taker->take(item)) return;
    }
    const auto earlier = std::find_if(items_.rbegin(), items_.rend(), [&](const Item& other) {
      return other.number < item.number;
    });
    items_.insert(earlier.base(), std::move(item));
  }

  void ask(std::shared_ptr<Taker> taker) {
    if (taker->number == 0) taker->number = next_number();
    const auto item =
        std::ranges::find_if(items_, [&](const Item& each) { return taker->wants(each); });
    if (item != items_.end()) {
      if (taker->take(*item)) items_.erase(item);
      return;
    }
    const auto earlier = std::find_if(takers_.rbegin(), takers_.rend(), [&](const auto& other) {
      return other->number < taker->number;
    });
    takers_.insert(earlier.base(), std::move(taker));
  }

  void leave(const Taker& taker) {
    const auto found = std::ranges::find(takers_, &taker, &std::shared_ptr<Taker>::get);
    if (found != takers_.end()) takers_.erase(found);
  }

  template <class Predicate>
  std::optional<Item> remove(Predicate chosen) {
    const auto found = std::ranges::find_if(items_, chosen);
    if (found == items_.end()) return std::nullopt;
    std::optional<Item> item = std::move(*found);
    items_.erase(found);
    return item;
  }

  void cancel_all() {
    for (const auto& taker : std::exchange(takers_, {})) taker->cancel();
  }

 private:
  std::list<Item> items_;
  std::list<std::shared_ptr<Taker>> takers_;
  std::uint64_t numbers_ = 0;
};

}  // namespace farpoint::detail
