#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "farpoint/base/error.hpp"
#include "farpoint/base/time.hpp"

namespace farpoint {

/// Small records under leases, in one job's key space.
///
/// Keys and values are arbitrary bytes. Every call is thread-safe and blocks, for at most
/// `StoreOptions::timeout` unless it takes a deadline. Failures are thrown as `Error`:
/// `unreachable`, `timed_out`, `unauthorized`, `too_large`, and `not_found` for a lease that has
/// ended.
class FARPOINT_API Store {
 public:
  /// Opaque, and to be compared for equality alone.
  using Revision = std::uint64_t;
  using Lease = std::uint64_t;

  static constexpr std::size_t max_key_size = 1024;
  static constexpr std::size_t max_value_size = std::size_t{512} << 10U;

  struct Entry {
    std::string key;
    std::string value;
    Revision revision = 0;  ///< Of this key's last write.
  };

  struct Listing {
    std::vector<Entry> entries;  ///< Sorted by key.
    Revision revision = 0;       ///< For `wait`: it then misses no change that this listing lacks.
  };

  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  /// A lease ends, and takes its records along, `ttl` after it was granted or last renewed.
  /// Destroying the Store ends none.
  virtual Lease grant(Duration ttl) = 0;
  /// False when the lease has ended or the store has forgotten it.
  virtual bool renew(Lease lease) = 0;
  virtual void revoke(Lease lease) = 0;

  /// The new revision, or nothing when the key exists.
  virtual std::optional<Revision> put_if_absent(std::string_view key, std::string_view value,
                                                Lease lease) = 0;
  /// The new revision, or nothing when the key is not at `expected`. A revision from before the
  /// store lost its data matches nothing.
  virtual std::optional<Revision> replace(std::string_view key, std::string_view value, Lease lease,
                                          Revision expected) = 0;
  /// False when the key is not at `expected`.
  virtual bool erase(std::string_view key, Revision expected) = 0;

  virtual std::optional<Entry> get(std::string_view key) = 0;
  virtual Listing list(std::string_view prefix) = 0;

  /// True once a key under `prefix` may have been written, erased or expired after the listing
  /// of that prefix that gave `since`: list again to see. A key that came and went meanwhile may go
  /// unnoticed. False at the deadline, or soon after `stop`.
  virtual bool wait(std::string_view prefix, Revision since, Deadline deadline,
                    std::stop_token stop) = 0;

  /// The URL without its secrets, for messages.
  virtual std::string url() const = 0;
};

struct StoreOptions {
  std::string token{};  ///< For `http://`. Empty means `FARPOINT_TOKEN`.
  Duration timeout = std::chrono::seconds(5);
};

/// Opens the back end that the URL's scheme names; "" is the private per-user directory.
FARPOINT_API std::shared_ptr<Store> open_store(std::string_view url,
                                               const StoreOptions& options = {});

using StoreFactory =
    std::function<std::shared_ptr<Store>(std::string_view url, const StoreOptions&)>;

/// Makes `open_store`, and so every Node, know `scheme`. Throws `name_taken` if it is known.
FARPOINT_API void register_store(std::string_view scheme, StoreFactory factory);

}  // namespace farpoint
