#pragma once

#include <algorithm>
#include <memory>
#include <vector>

namespace farpoint::detail {

template <class T>
struct Hook {
  T* previous = nullptr;
  T* next = nullptr;
};

/// An intrusive doubly linked list. It does not own its items.
template <class T, Hook<T> T::*hook>
class List {
 public:
  bool empty() const { return first_ == nullptr; }
  T* front() const { return first_; }
  T* back() const { return last_; }
  static T* next(const T& item) { return (item.*hook).next; }
  static T* previous(const T& item) { return (item.*hook).previous; }

  /// The item that an iterator is on must stay in the list.
  struct Iterator {
    T& operator*() const { return *item; }
    void operator++() { item = next(*item); }
    bool operator==(const Iterator&) const = default;
    T* item;
  };
  Iterator begin() const { return {first_}; }
  Iterator end() const { return {nullptr}; }

  void push_back(T& item) {
    item.*hook = {last_, nullptr};
    (last_ == nullptr ? first_ : (last_->*hook).next) = &item;
    last_ = &item;
  }

  void remove(T& item) {
    const auto [previous, next] = item.*hook;
    (previous == nullptr ? first_ : (previous->*hook).next) = next;
    (next == nullptr ? last_ : (next->*hook).previous) = previous;
  }

 private:
  T* first_ = nullptr;
  T* last_ = nullptr;
};

/// A list of weak pointers, whose size stays proportional to the number of live objects.
template <class T>
class WeakList {
 public:
  void add(const std::shared_ptr<T>& item) {
    if (items_.size() == items_.capacity()) {
      std::erase_if(items_, [](const std::weak_ptr<T>& weak) { return weak.expired(); });
      items_.reserve(2 * items_.size());
    }
    items_.push_back(item);
  }

  std::vector<std::shared_ptr<T>> alive() const {
    std::vector<std::shared_ptr<T>> found;
    for (const auto& weak : items_) {
      if (auto item = weak.lock()) found.push_back(std::move(item));
    }
    return found;
  }

 private:
  std::vector<std::weak_ptr<T>> items_;
};

}  // namespace farpoint::detail
