#include "transfer/shm/arena.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/format.hpp"
#include "base/text.hpp"
#include "transfer/memory/segment_access.hpp"

namespace farpoint::detail {
namespace {

static_assert(offsetof(pthread_mutex_t, __data.__lock) == 0 && FUTEX_TID_MASK == 0x3fffffff);

constexpr std::uint64_t huge_page = std::uint64_t{2} << 20U;

std::uint64_t page_size() { return static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE)); }

std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

void grow(const Fd& file, std::uint64_t size, std::string_view what) {
  // Past this limit the kernel sends SIGXFSZ, which would end the program.
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  if (size > limit.rlim_cur) throw system_error(what, EFBIG);
  if (ftruncate(file.get(), static_cast<off_t>(size)) != 0) throw system_error(what);
}

// Pages are allocated on first touch, so the kernel would accept any size and OOM-kill later.
void require_memory(std::size_t size, std::string_view what) {
  struct sysinfo machine {};
  sysinfo(&machine);
  const std::uint64_t total = (machine.totalram + machine.totalswap) * machine.mem_unit;
  if (size > total) {
    throw make_error(errc::resource_limit,
                     "{}: {} is more than this machine's {} of memory and swap; ask for less, or "
                     "use expose_file",
                     what, format_size(size), format_size(total));
  }
}

}  // namespace

Mapping::Mapping(const Fd& file, std::uint64_t offset, std::size_t size, int protection,
                 std::string_view what) {
  if (size == 0) return;
  void* const address =
      mmap(nullptr, size, protection, MAP_SHARED, file.get(), static_cast<off_t>(offset));
  if (address == MAP_FAILED) throw system_error(what);
  bytes_ = {static_cast<std::byte*>(address), size};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

Fd make_shared_file(const char* name, std::uint64_t size) {
  constexpr std::string_view what = "cannot make shared memory";
  Fd file = checked_fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), what);
  grow(file, size, what);
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) throw system_error(what);
  return file;
}

Arena::Arena()
    : file_(make_shared_file("farpoint-arena", page_size())),
      liveness_(file_, 0, page_size(), PROT_READ | PROT_WRITE, "cannot map shared memory"),
      end_(page_size()) {}

Arena::Allocation Arena::allocate(std::size_t size, std::string_view what) {
  require_memory(size, what);
  const std::lock_guard lock(mutex_);
  const std::uint64_t offset = size >= huge_page ? round_up(end_, huge_page) : end_;
  const std::uint64_t end = offset + round_up(size, page_size());
  grow(file_, end, what);
  end_ = end;
  const std::shared_ptr<Mapping> memory(
      new Mapping(file_, offset, size, PROT_READ | PROT_WRITE, what), [](Mapping* mapping) {
        madvise(mapping->bytes().data(), mapping->bytes().size(), MADV_REMOVE);
        delete mapping;
      });
  if (size >= huge_page) madvise(memory->bytes().data(), size, MADV_HUGEPAGE);
  return {memory, memory->bytes(), offset};
}

void Arena::live_during(const std::function<void()>& body) {
  auto* const mutex = reinterpret_cast<pthread_mutex_t*>(liveness_.bytes().data());
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
  pthread_mutex_lock(mutex);
  body();
  pthread_mutex_unlock(mutex);
  pthread_mutex_destroy(mutex);
}

PeerArena::PeerArena(Fd file)
    : file_(std::move(file)),
      liveness_(map(0, page_size(), PROT_READ)),
      liveness_word_(
          reinterpret_cast<const std::atomic<std::uint32_t>*>(liveness_.bytes().data())) {}

void PeerArena::detach() {
  // Even one mapped page would keep a dead owner's whole file allocated. Other threads may be
  // reading this page, so it is replaced with zeroes instead of being unmapped.
  (void)mmap(liveness_.bytes().data(), liveness_.bytes().size(), PROT_READ,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  file_ = {};
}

Mapping PeerArena::map(std::uint64_t offset, std::size_t size, int protection) const {
  constexpr std::string_view what = "cannot map a peer's shared memory";
  struct stat status {};
  if (fstat(file_.get(), &status) != 0) throw system_error(what);
  if (!within(offset, size, static_cast<std::uint64_t>(status.st_size))) {
    throw make_error(errc::bad_record, "{}: the segment lies outside it", what);
  }
  return {file_, offset, size, protection, what};
}

}  // namespace farpoint::detail
