#include "rendezvous/file/futex_file.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <thread>

#include "rendezvous/file/files.hpp"
#include "rendezvous/file/records.hpp"

namespace farpoint::rendezvous {
namespace {

constexpr std::size_t word_count = 4096;
constexpr std::size_t file_size = word_count * sizeof(std::uint32_t);
// Only this many bytes of a prefix are hashed, which bounds the futex calls per write.
constexpr std::size_t longest_prefix = 64;

std::size_t word_of(std::string_view prefix) {
  return stable_hash(prefix.substr(0, longest_prefix)) % word_count;
}

}  // namespace

FutexFile::FutexFile(std::string path)
    : path_(std::move(path)), file_(files::open(path_, O_RDWR | O_CREAT)) {
  struct stat status {};
  // If the directory is gone, `current` returns false and the caller opens the file again later.
  if (!file_ || !files::succeeded(fstat(file_.get(), &status), "read", path_)) return;
  if (status.st_size != file_size)
    files::succeeded(ftruncate(file_.get(), file_size), "size", path_);
  inode_ = status.st_ino;
  void* mapping = mmap(nullptr, file_size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  // Some file systems have no shared mappings. Waiters then poll, as they do for other hosts.
  if (mapping != MAP_FAILED) words_ = static_cast<std::uint32_t*>(mapping);
}

FutexFile::~FutexFile() {
  if (words_ != nullptr) munmap(words_, file_size);
}

bool FutexFile::current() const {
  struct stat status {};
  return stat(path_.c_str(), &status) == 0 && status.st_ino == inode_;
}

void FutexFile::wake(std::string_view key) const {
  if (words_ == nullptr) return;
  for (std::size_t size = 0; size <= std::min(key.size(), longest_prefix); ++size) {
    std::uint32_t* word = words_ + word_of(key.substr(0, size));
    syscall(SYS_futex, word, FUTEX_WAKE_OP, INT_MAX, nullptr, word,
            FUTEX_OP(FUTEX_OP_ADD, 1, FUTEX_OP_CMP_EQ, 0));
  }
}

std::uint32_t FutexFile::counter(std::string_view prefix) const {
  std::uint32_t count = 0;
  const auto offset = static_cast<off_t>(word_of(prefix) * sizeof count);
  return pread(file_.get(), &count, sizeof count, offset) == sizeof count ? count : 0;
}

void FutexFile::sleep(std::string_view prefix, std::uint32_t counter, Duration longest) const {
  if (longest <= Duration::zero()) return;
  const timespec timeout = to_timespec(longest);
  if (words_ != nullptr &&
      (syscall(SYS_futex, words_ + word_of(prefix), FUTEX_WAIT, counter, &timeout) == 0 ||
       errno == EAGAIN || errno == EINTR || errno == ETIMEDOUT)) {
    return;
  }
  std::this_thread::sleep_for(std::min<Duration>(longest, std::chrono::milliseconds(100)));
}

}  // namespace farpoint::rendezvous
