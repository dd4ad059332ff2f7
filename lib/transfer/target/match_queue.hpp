#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <optional>
#include <utility>

namespace farpoint::detail {

/// Matches items that have arrived with waiting receivers, both in FIFO order. An item or receiver
/// that is put back keeps its number, and so its place. Guarded by the node's lock.
template <class Item>
class MatchQueue {
 public:
  class Receiver {
   public:
    Receiver() = default;
    Receiver(const Receiver&) = delete;
    Receiver& operator=(const Receiver&) = delete;
    virtual ~Receiver() = default;

    virtual bool wants(const Item& /*item*/) const { return true; }
    /// Called once the receiver has left the queue. Returns false to leave the item queued.
    virtual bool take(Item& item) = 0;
    virtual void cancel() = 0;

    std::uint64_t number = 0;
  };

  std::uint64_t next_number() { return ++numbers_; }
  const std::list<Item>& items() const { return items_; }

  void add_item(Item item) {
    for (auto waiting = receivers_.begin(); waiting != receivers_.end();) {
      if (!(*waiting)->wants(item)) {
        ++waiting;
        continue;
      }
      const std::shared_ptr<Receiver> receiver = std::move(*waiting);
      waiting = receivers_.erase(waiting);
      if (receiver->take(item)) return;
    }
    const auto earlier = std::find_if(items_.rbegin(), items_.rend(), [&](const Item& other) {
      return other.number < item.number;
    });
    items_.insert(earlier.base(), std::move(item));
  }

  void add_receiver(std::shared_ptr<Receiver> receiver) {
    if (receiver->number == 0) receiver->number = next_number();
    const auto item =
        std::ranges::find_if(items_, [&](const Item& each) { return receiver->wants(each); });
    if (item != items_.end()) {
      if (receiver->take(*item)) items_.erase(item);
      return;
    }
    const auto earlier =
        std::find_if(receivers_.rbegin(), receivers_.rend(),
                     [&](const auto& other) { return other->number < receiver->number; });
    receivers_.insert(earlier.base(), std::move(receiver));
  }

  void remove_receiver(const Receiver& receiver) {
    const auto found = std::ranges::find(receivers_, &receiver, &std::shared_ptr<Receiver>::get);
    if (found != receivers_.end()) receivers_.erase(found);
  }

  template <class Predicate>
  std::optional<Item> remove_item(Predicate chosen) {
    const auto found = std::ranges::find_if(items_, chosen);
    if (found == items_.end()) return std::nullopt;
    std::optional<Item> item = std::move(*found);
    items_.erase(found);
    return item;
  }

  void cancel_all() {
    for (const auto& receiver : std::exchange(receivers_, {})) receiver->cancel();
  }

 private:
  std::list<Item> items_;
  std::list<std::shared_ptr<Receiver>> receivers_;
  std::uint64_t numbers_ = 0;
};

}  // namespace farpoint::detail
