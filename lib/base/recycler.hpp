#pragma once

#include <cstddef>
#include <new>
#include <utility>

namespace farpoint {

/// An allocator of single objects, for `std::allocate_shared`. Each thread keeps up to 1 MiB on a
/// free list, because malloc's thread cache holds only seven and short puts free hundreds at once.
template <class T>
class Recycler {
 public:
  using value_type = T;

  Recycler() = default;
  template <class U>
  Recycler(const Recycler<U>& /*other*/) {}
  friend bool operator==(Recycler, Recycler) = default;

  T* allocate(std::size_t /*one*/) {
    FreeList& list = list_;
    if (list.first == nullptr) return static_cast<T*>(::operator new(sizeof(T)));
    ++list.room;
    return reinterpret_cast<T*>(std::exchange(list.first, list.first->next));
  }

  void deallocate(T* object, std::size_t /*one*/) {
    FreeList& list = list_;
    if (list.room == 0) return ::operator delete(object);
    static thread_local const Cleanup cleanup;
    --list.room;
    list.first = new (object) FreeBlock{list.first};
  }

 private:
  struct FreeBlock {
    FreeBlock* next;
  };
  // The list has no destructor, so it stays usable after the thread's Cleanup has run.
  struct FreeList {
    FreeBlock* first = nullptr;
    std::size_t room = capacity;
  };
  struct Cleanup {
    ~Cleanup() {
      list_.room = 0;
      while (list_.first != nullptr)
        ::operator delete(std::exchange(list_.first, list_.first->next));
    }
  };

#ifdef FARPOINT_SANITIZED
  static constexpr std::size_t capacity = 0;  // Reuse would hide a use after free.
#else
  static constexpr std::size_t capacity = (std::size_t{1} << 20U) / sizeof(T);
#endif
  static inline constinit thread_local FreeList list_{};
};

}  // namespace farpoint
