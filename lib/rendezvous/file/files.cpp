#include "rendezvous/file/files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::rendezvous::files {

bool succeeded(int result, std::string_view action, const std::string& path) {
  if (result >= 0) return true;
  const int number = errno;
  if (number == ENOENT || number == ESTALE || number == EEXIST || number == ENOTEMPTY) return false;
  throw system_error(fmt::format("the file store cannot {} {}", action, quote(path)), number);
}

Fd open(const std::string& path, int flags) {
  const int fd = ::open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666);
  return succeeded(fd, "open", path) ? Fd(fd) : Fd();
}

std::optional<std::string> read(const std::string& path, std::size_t limit) {
  const Fd file = open(path, O_RDONLY);
  struct stat status {};
  if (!file || !succeeded(fstat(file.get(), &status), "read", path)) return std::nullopt;
  std::string content(std::min(static_cast<std::size_t>(status.st_size), limit), '\0');
  for (std::size_t done = 0; done < content.size();) {
    const ssize_t count = ::read(file.get(), &content[done], content.size() - done);
    if (!succeeded(static_cast<int>(count), "read", path)) return std::nullopt;
    if (count == 0) content.resize(done);
    done += static_cast<std::size_t>(count);
  }
  return content;
}

std::optional<WallClock::time_point> modified(const std::string& path) {
  // Unlike stat alone, opening the file makes NFS refresh its attributes.
  const Fd file = open(path, O_RDONLY);
  struct stat status {};
  if (!file || !succeeded(fstat(file.get(), &status), "read", path)) return std::nullopt;
  return WallClock::time_point(std::chrono::seconds(status.st_mtim.tv_sec) +
                               Duration(status.st_mtim.tv_nsec));
}

bool write(const std::string& path, std::string_view content) {
  const Fd file = open(path, O_WRONLY | O_CREAT | O_EXCL);
  if (!file) return false;
  while (!content.empty()) {
    const ssize_t count = ::write(file.get(), content.data(), content.size());
    if (count < 0) {
      const int cause = errno;
      unlink(path.c_str());  // On a full disk, each attempt would otherwise leave an empty file.
      errno = cause;
      return succeeded(-1, "write", path);
    }
    content.remove_prefix(static_cast<std::size_t>(count));
  }
  return true;
}

bool make_directory(const std::string& path) {
  // The records hold the nodes' keys, so they are hidden from others whatever the umask is.
  return succeeded(mkdir(path.c_str(), 0770), "create", path);
}

bool link(const std::string& from, const std::string& to) {
  return succeeded(::link(from.c_str(), to.c_str()), "link", to);
}

bool rename(const std::string& from, const std::string& to) {
  return succeeded(std::rename(from.c_str(), to.c_str()), "rename a file to", to);
}

std::vector<std::string> names(const std::string& directory, std::string_view prefix) {
  std::vector<std::string> found;
  const Owned<DIR, closedir> stream(opendir(directory.c_str()));
  if (!succeeded(stream ? 0 : -1, "list", directory)) return found;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): safe on a stream that one thread uses.
  while (const dirent* entry = readdir(stream.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != ".." && name.starts_with(prefix)) found.emplace_back(name);
  }
  return found;
}

void remove(const std::string& path) noexcept {
  if (std::remove(path.c_str()) == 0 || errno == ENOENT) return;
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace farpoint::rendezvous::files
