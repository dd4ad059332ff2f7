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

/// A list whose items carry the links, so that any of them leaves in constant time. It owns none.
template <class T, Hook<T> T::*hook>
class List {
 public:
  bool empty() const { return first_ == nullptr; }
  T* front() const { return first_; }
  T* back() const { return last_; }
  static T* next(const T& item) { return (item.*hook).next; }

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

/// Remembers objects without keeping them, in room that follows the number still alive.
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
