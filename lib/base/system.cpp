#include "base/system.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <cstdlib>
#include <vector>

#include "base/fork.hpp"
#include "base/format.hpp"

namespace farpoint {

std::string soft_limit(decltype(RLIMIT_NOFILE) resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur == RLIM_INFINITY ? "unlimited" : std::to_string(limit.rlim_cur);
}

Fd::Fd(int fd) : fd_(fd) {
  if (fd >= 0) close_in_child(fd);
}

Fd::~Fd() {
  if (fd_ < 0) return;
  keep_in_child(fd_);
  ::close(fd_);
}

Error system_error(std::string_view what, int number) {
  const std::string why = std::generic_category().message(number);
  switch (number) {
    case EMFILE:
      return make_error(
          errc::resource_limit,
          "{}: the limit on open descriptors (RLIMIT_NOFILE) is {}; raise it with `ulimit -n`",
          what, soft_limit(RLIMIT_NOFILE));
    case ENOMEM:
      return make_error(errc::resource_limit,
                        "{}: {}; the address-space limit (RLIMIT_AS) is {}: ask for less, or raise "
                        "`ulimit -v` or vm.max_map_count",
                        what, why, soft_limit(RLIMIT_AS));
    case EFBIG:
      return make_error(errc::resource_limit,
                        "{}: the limit on file and shared-memory size (RLIMIT_FSIZE) is {}; raise "
                        "it with `ulimit -f`",
                        what, soft_limit(RLIMIT_FSIZE));
    case ENFILE:
    case ENOSPC:
    case EDQUOT:
      return make_error(errc::resource_limit, "{}: {}", what, why);
    case ENOENT:
      return make_error(errc::not_found, "{}: {}", what, why);
    case EACCES:
    case EPERM:
      return make_error(errc::unauthorized, "{}: {}", what, why);
    default:
      return make_error(errc::io_error, "{}: {}", what, why);
  }
}

Fd checked_fd(int fd, std::string_view what) {
  if (fd < 0) throw system_error(what);
  return Fd(fd);
}

void require_descriptors(unsigned count, std::string_view what) {
  std::vector<Fd> held(count);
  for (Fd& fd : held) fd = checked_fd(eventfd(0, EFD_CLOEXEC), what);
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::uint64_t random_id() {
  std::uint64_t id = 0;
  while (id == 0) {
    if (getentropy(&id, sizeof id) != 0) throw system_error("cannot get random bytes");
  }
  return id;
}

}  // namespace farpoint
