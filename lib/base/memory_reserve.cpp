#include "base/memory_reserve.hpp"

#include <sys/mman.h>

#include <array>

#include "base/system.hpp"

namespace farpoint {
namespace {

// It is given out in pieces, so that the program's other threads cannot take all of it at once. Its
// pages are never touched, so it costs no memory.
constexpr std::size_t piece_size = std::size_t{1} << 20U;
constinit std::array<std::atomic<void*>, 32> pieces{};

constinit std::atomic<std::new_handler> programs_handler = nullptr;

bool release_piece() {
  for (std::atomic<void*>& slot : pieces) {
    if (void* const piece = slot.exchange(nullptr)) {
      munmap(piece, piece_size);
      reserve_is_whole = false;
      return true;
    }
  }
  return false;
}

// `operator new` tries again when this returns.
void on_allocation_failure() {
  if (reserve_users != 0 && release_piece()) return;
  const std::new_handler next = programs_handler;
  if (next == nullptr) throw std::bad_alloc();
  next();
}

/// Stands in front of the program's own new-handler for as long as the library is loaded.
struct Handler {
  Handler() { programs_handler = std::set_new_handler(on_allocation_failure); }
  Handler(const Handler&) = delete;
  Handler& operator=(const Handler&) = delete;
  ~Handler() {
    if (std::get_new_handler() == on_allocation_failure) std::set_new_handler(programs_handler);
  }
};

const Error& error_made_early() {
  static const Error& error = *new Error(
      errc::resource_limit,
      "this process is out of memory; raise its address-space limit (RLIMIT_AS) with `ulimit -v`, "
      "or else vm.max_map_count or vm.overcommit_ratio");
  return error;
}

}  // namespace

constinit thread_local unsigned reserve_users = 0;
constinit std::atomic<bool> reserve_is_whole = false;

void refill_reserve() {
  error_made_early();
  static const Handler handler;
  // Set this first, so that a piece which another thread takes meanwhile clears it again.
  reserve_is_whole = true;
  for (std::atomic<void*>& slot : pieces) {
    if (slot != nullptr) continue;
    void* const piece =
        mmap(nullptr, piece_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (piece == MAP_FAILED) {
      reserve_is_whole = false;
      throw std::bad_alloc();
    }
    if (void* none = nullptr; !slot.compare_exchange_strong(none, piece)) munmap(piece, piece_size);
  }
}

void throw_out_of_memory() {
  try {
    throw system_error("this process is out of memory", ENOMEM);
  } catch (const std::bad_alloc&) {
    throw Error(error_made_early());
  }
}

}  // namespace farpoint
