#include "rendezvous/file/leases.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "base/text.hpp"
#include "rendezvous/file/files.hpp"
#include "rendezvous/file/records.hpp"

namespace farpoint::rendezvous {
namespace {

// Returns zero for a name that `id_name` did not make.
std::uint64_t parse_id(std::string_view name) {
  const std::uint64_t id = parse_integer<std::uint64_t>(name, 16).value_or(0);
  return id_name(id) == name ? id : 0;
}

bool extend(const std::string& term, Duration ttl) {
  const timespec time = to_timespec(WallClock::now().time_since_epoch() + ttl);
  const std::array times{time, time};
  return files::succeeded(utimensat(AT_FDCWD, term.c_str(), times.data(), 0), "renew", term);
}

}  // namespace

std::string LeaseFiles::path_of(Lease lease) const { return root_ + "/leases/" + id_name(lease); }

std::optional<Store::Lease> LeaseFiles::grant(Duration ttl) const {
  const Lease lease = random_id();
  // Build the directory elsewhere, because a sweep removes a lease that has no `term` file yet.
  const std::string staged = root_ + "/work/" + id_name(lease);
  if (files::make_directory(staged) &&
      files::write(staged + "/term", id_name(static_cast<std::uint64_t>(ttl.count()))) &&
      extend(staged + "/term", ttl) && files::rename(staged, path_of(lease))) {
    return lease;
  }
  files::remove(staged);
  return std::nullopt;
}

bool LeaseFiles::renew(Lease lease) const {
  const std::string term = path_of(lease) + "/term";
  const auto ttl = files::read(term, id_name(0).size());
  return ttl && end_of(lease) && extend(term, Duration(parse_id(*ttl)));
}

std::optional<WallClock::time_point> LeaseFiles::end_of(Lease lease) const {
  const std::string term = path_of(lease) + "/term";
  // Read the clock first, so that a pause in this process cannot expire a renewed lease.
  const WallClock::time_point now = WallClock::now();
  const auto end = files::modified(term);
  if (!end || *end > now) return end;
  files::remove(term);
  return std::nullopt;
}

bool LeaseFiles::attach(Lease lease, Store::Revision revision, std::string_view key) const {
  return end_of(lease) && files::write(path_of(lease) + '/' + id_name(revision), key);
}

void LeaseFiles::detach(Lease lease, Store::Revision revision) const {
  files::remove(path_of(lease) + '/' + id_name(revision));
}

bool LeaseFiles::revoke(Lease lease, const Erase& erase) const {
  const std::string directory = path_of(lease) + '/';
  files::succeeded(unlink((directory + "term").c_str()), "remove the term of", directory);
  for (const std::string& name : files::names(directory)) {
    const auto key = files::read(directory + name, Store::max_key_size);
    const bool goes_on = !key || erase(*key, parse_id(name));
    files::remove(directory + name);
    if (!goes_on) return false;
  }
  rmdir(directory.c_str());
  return true;
}

std::vector<Store::Lease> LeaseFiles::all() const {
  std::vector<Lease> leases;
  for (const std::string& name : files::names(root_ + "/leases")) {
    if (const Lease lease = parse_id(name); lease != 0) leases.push_back(lease);
  }
  return leases;
}

}  // namespace farpoint::rendezvous
