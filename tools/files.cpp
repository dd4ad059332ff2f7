#include "files.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "command.hpp"

namespace farpoint::tools {
namespace {

namespace fs = std::filesystem;

std::atomic<const char*> temporary_to_remove = nullptr;

void remove_temporary_and_die(int signal) {
  if (const char* const temporary = temporary_to_remove) unlink(temporary);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

bool is_descriptor(const fs::path& path) {
  std::error_code ignored;
  return fs::equivalent(folder_of(path), "/proc/self/fd", ignored) && fs::is_symlink(path, ignored);
}

/// Follows links to a file that may not exist yet, and stops at a descriptor of this process:
/// opening that by name would lose its position and its append mode.
fs::path follow_links(fs::path path, std::string_view what) {
  constexpr int most_links = 40;
  std::error_code ignored;
  for (int links = 0; !is_descriptor(path) && fs::is_symlink(path, ignored); ++links) {
    if (links == most_links) throw system_error(what, ELOOP);
    path = folder_of(path) / fs::read_symlink(path);
  }
  return path;
}

Fd duplicate(const fs::path& descriptor, std::string_view what) {
  return checked_fd(fcntl(std::stoi(descriptor.filename()), F_DUPFD_CLOEXEC, 0), what);
}

/// Repeats `call` until it moves bytes, since an inherited descriptor may be non-blocking.
template <class Call>
std::size_t transfer(const Fd& fd, short event, std::string_view what, Call call) {
  for (;;) {
    if (const ssize_t count = call(); count >= 0) return static_cast<std::size_t>(count);
    if (errno != EAGAIN && errno != EINTR) throw system_error(what);
    pollfd ready{.fd = fd.get(), .events = event, .revents = 0};
    poll(&ready, 1, -1);
  }
}

}  // namespace

InputFile::InputFile(const std::string& path) : cannot_read_("cannot read " + quote(path)) {
  const fs::path file = follow_links(path == "-" ? "/proc/self/fd/0" : path, cannot_read_);
  fd_ = is_descriptor(file) ? duplicate(file, cannot_read_)
                            : checked_fd(open(file.c_str(), O_RDONLY | O_CLOEXEC), cannot_read_);
  if (fstat(fd_.get(), &when_opened_) != 0) throw system_error(cannot_read_);
  const struct stat& status = when_opened_;
  if (S_ISDIR(status.st_mode)) throw system_error(cannot_read_, EISDIR);
  // Files in /proc and /sys have no blocks, and their size is meaningless. A fully sparse file has
  // no blocks either, but is longer than the one page that /sys reports.
  const bool stored = status.st_blocks > 0 || status.st_size > getpagesize();
  if (S_ISBLK(status.st_mode) || (S_ISREG(status.st_mode) && stored)) {
    const off_t position = lseek(fd_.get(), 0, SEEK_CUR);
    const off_t end = lseek(fd_.get(), 0, SEEK_END);
    if (position >= 0 && end >= position) size_ = static_cast<std::uint64_t>(end - position);
    lseek(fd_.get(), position, SEEK_SET);
  }
}

std::span<std::byte> InputFile::read(std::span<std::byte> buffer) {
  if (size_) buffer = buffer.first(std::min<std::uint64_t>(buffer.size(), *size_ - bytes_read_));
  const std::size_t count = transfer(
      fd_, POLLIN, cannot_read_, [&] { return ::read(fd_.get(), buffer.data(), buffer.size()); });
  bytes_read_ += count;
  if (count == 0 && size_) require_unchanged();
  return buffer.first(count);
}

void InputFile::require_unchanged() const {
  struct stat now {};
  if (fstat(fd_.get(), &now) != 0) throw system_error(cannot_read_);
  const auto changed = [this](const std::string& how) {
    return make_error(errc::io_error, "{}: it {} while it was being read", cannot_read_, how);
  };
  if (bytes_read_ < size_)
    throw changed(fmt::format("shrank, and ended after {} of {} bytes,", bytes_read_, *size_));
  if (!S_ISREG(now.st_mode)) return;
  if (now.st_size != when_opened_.st_size) {
    throw changed(fmt::format("{} from {} to {} bytes",
                              now.st_size > when_opened_.st_size ? "grew" : "shrank",
                              when_opened_.st_size, now.st_size));
  }
  if (now.st_mtim.tv_sec != when_opened_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != when_opened_.st_mtim.tv_nsec) {
    throw changed("was modified");
  }
}

OutputFile::OutputFile(const std::string& path)
    : cannot_write_("cannot write " + quote(path)),
      path_(follow_links(path == "-" ? "/proc/self/fd/1" : path, cannot_write_)) {
  // With these ignored, `write` fails instead, so the command can report it and clean up.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  if (is_descriptor(path_)) {
    fd_ = duplicate(path_, cannot_write_);
    return;
  }
  Fd existing(open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
  if (!existing) {
    if (errno != ENOENT || !path_.has_filename()) throw system_error(cannot_write_);
    open_temporary();
    return;
  }
  struct stat status {};
  if (fstat(existing.get(), &status) != 0) throw system_error(cannot_write_);
  if (!S_ISREG(status.st_mode)) {
    fd_ = std::move(existing);
    return;
  }
  open_temporary();
  // Only root may change the owner. If the group cannot be kept either, the group gets no rights.
  const bool same_group = fchown(fd_.get(), status.st_uid, status.st_gid) == 0 ||
                          fchown(fd_.get(), static_cast<uid_t>(-1), status.st_gid) == 0;
  fchmod(fd_.get(), status.st_mode & (same_group ? 0777U : 0707U));
}

void OutputFile::open_temporary() {
  const fs::path folder = folder_of(path_);
  temporary_ = folder / fmt::format(".farpoint-{:016x}", random_id());
  temporary_to_remove = temporary_.c_str();
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    if (std::signal(signal, remove_temporary_and_die) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  // An O_TMPFILE file disappears even after SIGKILL, but NFS and Lustre do not support it.
  int fd = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  unnamed_ = fd >= 0;
  if (!unnamed_) fd = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  if (fd < 0) temporary_to_remove = nullptr;
  fd_ = checked_fd(fd, cannot_write_);
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
  temporary_to_remove = nullptr;
}

void OutputFile::write(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    bytes = bytes.subspan(transfer(fd_, POLLOUT, cannot_write_,
                                   [&] { return ::write(fd_.get(), bytes.data(), bytes.size()); }));
  }
}

void OutputFile::commit() {
  // A network file system may report a failed write only when the file is closed.
  if (close(dup(fd_.get())) != 0) throw system_error(cannot_write_);
  if (temporary_.empty()) return;
  const std::string self = fmt::format("/proc/self/fd/{}", fd_.get());
  if (unnamed_ &&
      linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    throw system_error(cannot_write_);
  }
  if (rename(temporary_.c_str(), path_.c_str()) != 0) throw system_error(cannot_write_);
}

}  // namespace farpoint::tools
