#include "ucp/allocations.hpp"

#include <cstdlib>
#include <new>

namespace {
thread_local std::size_t count = 0;
}

std::size_t farpoint::test::allocations() { return count; }

// Clang's TSan has its own, which cannot be replaced. No test that counts runs under it.
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
#define FARPOINT_TEST_KEEP_NEW
#endif
#endif

#ifndef FARPOINT_TEST_KEEP_NEW
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++count;
  return std::malloc(size == 0 ? 1 : size);
}

void* operator new(std::size_t size) {
  void* block = operator new(size, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }
#endif
