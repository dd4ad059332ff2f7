#include "membership/address_cache.hpp"

#include <netdb.h>

#include "base/log.hpp"
#include "base/text.hpp"
#include "farpoint/base/error.hpp"

namespace farpoint::detail {
namespace {

constexpr Duration name_refresh_period = std::chrono::seconds(5);
constexpr std::size_t max_cached_names = 65'536;

std::vector<IpAddress> resolve_or_nothing(const std::string& host, std::uint16_t port,
                                          int flags) try {
  return resolve(host, port, "cannot resolve a node's address", AF_UNSPEC, flags);
} catch (const Error&) {
  return {};
}

}  // namespace

std::vector<IpAddress> AddressCache::find(const NodeAddress& address) {
  if (address.host.empty()) return {};  // To `resolve` it would mean loopback.
  auto numeric = resolve_or_nothing(address.host, address.port, AI_NUMERICHOST);
  // Only an advertised address can be a name.
  if (!numeric.empty() || !address.device.empty()) return numeric;

  const Key key(address.host, address.port);
  const std::scoped_lock lock(mutex_);
  if (entries_.size() >= max_cached_names) entries_.clear();
  Entry& entry = entries_[key];
  if (Clock::now() >= entry.refresh_at) {
    try {
      resolver_.start();
    } catch (const Error& error) {
      // The node's other addresses can still be probed, and the next probe tries this one again.
      log::debug("cannot look up {}: {}", quote(address.host), error.what());
      return {};
    }
    resolver_.post([this, key] { look_up(key); });
    entry.refresh_at = Deadline::max();
  }
  return entry.addresses;
}

void AddressCache::look_up(const Key& key) {
  auto found = resolve_or_nothing(key.first, key.second, 0);
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[key];
  // A failure keeps the last answer, so that an outage of DNS does not make live nodes silent.
  if (!found.empty()) entry.addresses = std::move(found);
  entry.refresh_at = deadline_after(name_refresh_period);
}

}  // namespace farpoint::detail
