#pragma once

#include <cstddef>
#include <new>
#include <utility>

namespace farpoint {

/// An allocator of single objects, for `std::allocate_shared`. Each thread keeps 1 MiB of those
/// that it frees, since malloc's own cache holds seven and a stream of short puts frees hundreds at
/// once.
template <class T>
class Recycler {
 public:
  using value_type = T;

  Recycler() = default;
  template <class U>
  Recycler(const Recycler<U>& /*other*/) {}
  friend bool operator==(Recycler, Recycler) = default;

  T* allocate(std::size_t /*one*/) {
    Shelf& shelf = shelf_;
    if (shelf.first == nullptr) return static_cast<T*>(::operator new(sizeof(T)));
    ++shelf.room;
    return reinterpret_cast<T*>(std::exchange(shelf.first, shelf.first->next));
  }

  void deallocate(T* object, std::size_t /*one*/) {
    Shelf& shelf = shelf_;
    if (shelf.room == 0) return ::operator delete(object);
    static thread_local const Sweeper sweeper;
    --shelf.room;
    shelf.first = new (object) Spare{shelf.first};
  }

 private:
  struct Spare {
    Spare* next;
  };
  // It has no destructor, so it still works for what the thread frees after its Sweeper has run.
  struct Shelf {
    Spare* first = nullptr;
    std::size_t room = capacity;
  };
  struct Sweeper {
    ~Sweeper() {
      shelf_.room = 0;
      while (shelf_.first != nullptr)
        ::operator delete(std::exchange(shelf_.first, shelf_.first->next));
    }
  };

#ifdef FARPOINT_SANITIZED
  static constexpr std::size_t capacity = 0;  // Reuse would hide a use after free.
#else
  static constexpr std::size_t capacity = (std::size_t{1} << 20U) / sizeof(T);
#endif
  static inline constinit thread_local Shelf shelf_{};
};

}  // namespace farpoint
