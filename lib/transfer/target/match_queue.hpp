#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

namespace farpoint::detail {

/// Matches items that have arrived with waiting receivers by tag, both in FIFO order. An item or
/// receiver that is put back keeps its number, and so its place. No call walks the queue, unless
/// the program uses many different masks at once. Guarded by the node's lock.
template <class Item>
class MatchQueue {
 public:
  class Receiver {
   public:
    /// It wants the items whose tags have the bits of `mask` in common with `tag`.
    explicit Receiver(std::uint64_t tag = 0, std::uint64_t mask = 0)
        : mask_(mask), key_(tag & mask) {}
    Receiver(const Receiver&) = delete;
    Receiver& operator=(const Receiver&) = delete;
    virtual ~Receiver() = default;

    /// Called once the receiver has left the queue. Returns false to leave the item queued.
    virtual bool take(Item& item) = 0;
    virtual void cancel() = 0;

   private:
    friend MatchQueue;
    const std::uint64_t mask_;
    const std::uint64_t key_;
    std::uint64_t number_ = 0;
  };

  std::uint64_t next_number() { return ++numbers_; }
  std::size_t size() const { return items_.size(); }

  /// Returns the oldest item that a receiver with this tag and mask would want, or null.
  Item* find_item(std::uint64_t tag, std::uint64_t mask) {
    if (items_.empty()) return nullptr;
    if (Item& oldest = items_.begin()->second; ((oldest.tag ^ tag) & mask) == 0) return &oldest;
    if (const Index* const index = index_for(mask)) {
      const auto found = index->lower_bound({tag & mask, 0});
      if (found == index->end() || found->first != (tag & mask)) return nullptr;
      return &items_.at(found->second);
    }
    for (auto& [number, item] : items_) {
      if (((item.tag ^ tag) & mask) == 0) return &item;
    }
    return nullptr;
  }

  void add_item(Item&& item) {
    for (auto waiting = find_receiver(item.tag); waiting != receivers_.end();
         waiting = find_receiver(item.tag)) {
      const std::shared_ptr<Receiver> receiver = std::move(waiting->second);
      receivers_.erase(waiting);
      if (receiver->take(item)) return;
    }
    for (auto& [mask, index] : indexes_) index.emplace(item.tag & mask, item.number);
    const std::uint64_t number = item.number;
    items_.emplace_hint(items_.end(), number, std::move(item));
  }

  Item remove_item(std::uint64_t number) {
    Item item = std::move(items_.extract(number).mapped());
    for (auto& [mask, index] : indexes_) index.erase({item.tag & mask, number});
    if (items_.empty()) indexes_.clear();
    return item;
  }

  void add_receiver(std::shared_ptr<Receiver> receiver) {
    if (receiver->number_ == 0) receiver->number_ = next_number();
    if (Item* const item = find_item(receiver->key_, receiver->mask_)) {
      // `take` moves from the item, which leaves its tag and number.
      if (receiver->take(*item)) remove_item(item->number);
      return;
    }
    const Place place = place_of(*receiver);
    receivers_.emplace_hint(receivers_.end(), place, std::move(receiver));
  }

  void remove_receiver(const Receiver& receiver) { receivers_.erase(place_of(receiver)); }

  void cancel_all() {
    for (const auto& [place, receiver] : std::exchange(receivers_, {})) receiver->cancel();
  }

 private:
  /// A receiver's mask, its tag under that mask, and its number.
  using Place = std::tuple<std::uint64_t, std::uint64_t, std::uint64_t>;
  using Receivers = std::map<Place, std::shared_ptr<Receiver>>;
  /// Each item's tag under one mask, and its number.
  using Index = std::set<std::pair<std::uint64_t, std::uint64_t>>;

  // Every item that is added or removed updates each of them.
  static constexpr std::size_t max_indexes = 8;

  static Place place_of(const Receiver& receiver) {
    return {receiver.mask_, receiver.key_, receiver.number_};
  }

  /// Returns the oldest receiver that wants the tag. It looks once for each mask that is in use.
  typename Receivers::iterator find_receiver(std::uint64_t tag) {
    // Receivers of notifications, which want every item, are in order already.
    if (receivers_.empty() || receivers_.rbegin()->second->mask_ == 0) return receivers_.begin();
    auto oldest = receivers_.end();
    for (auto group = receivers_.begin(); group != receivers_.end();) {
      const std::uint64_t mask = group->second->mask_;
      const auto found = receivers_.lower_bound({mask, tag & mask, 0});
      if (found != receivers_.end() && found->second->mask_ == mask &&
          found->second->key_ == (tag & mask) &&
          (oldest == receivers_.end() || found->second->number_ < oldest->second->number_))
        oldest = found;
      group = receivers_.upper_bound({mask, UINT64_MAX, UINT64_MAX});
    }
    return oldest;
  }

  /// Makes the mask's index if there is room for it, and else returns null. Exact tags always get
  /// one. A program that receives in the order of arrival never needs any.
  const Index* index_for(std::uint64_t mask) {
    if (!indexes_.contains(mask) && indexes_.size() >= max_indexes && mask != UINT64_MAX)
      return nullptr;
    const auto [entry, is_new] = indexes_.try_emplace(mask);
    if (is_new) {
      for (const auto& [number, item] : items_) entry->second.emplace(item.tag & mask, number);
    }
    return &entry->second;
  }

  std::map<std::uint64_t, Item> items_;     // By number.
  std::map<std::uint64_t, Index> indexes_;  // By mask.
  Receivers receivers_;
  std::uint64_t numbers_ = 0;
};

}  // namespace farpoint::detail
