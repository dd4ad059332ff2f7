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

/// The key-value store through which the nodes of one job find each other. As in etcd, every record
/// is attached to a lease, and is erased when that lease ends.
///
/// Keys and values are arbitrary bytes. Every call is thread-safe. A call blocks for at most
/// `StoreOptions::timeout`, unless it takes a deadline. Failures are thrown as `Error`, with the
/// code `unreachable`, `timed_out`, `unauthorized` or `too_large`. A write under a lease that has
/// ended throws `not_found`.
class FARPOINT_API Store {
 public:
  /// Identifies one write. Revisions have no order, so compare them only for equality.
  using Revision = std::uint64_t;
  using Lease = std::uint64_t;

  static constexpr std::size_t max_key_size = 1024;
  static constexpr std::size_t max_value_size = std::size_t{512} << 10U;

  struct Entry {
    std::string key;
    std::string value;
    Revision revision = 0;  ///< The revision of this key's last write.
  };

  struct Listing {
    std::vector<Entry> entries;  ///< Sorted by key.
    Revision revision = 0;       ///< Pass this to `wait` to hear of changes after this listing.
  };

  /// What has happened under a prefix. A key appears once, in its latest state. It may also appear
  /// although it has not changed.
  struct Changes {
    std::vector<Entry> written{};
    std::vector<std::string> erased{};
    /// If this is set, `written` is every record under the prefix, so all others are gone.
    bool complete = false;
  };

  /// Reports the changes under one prefix, to one thread at a time. It must not outlive its Store.
  class Feed {
   public:
    Feed() = default;
    Feed(const Feed&) = delete;
    Feed& operator=(const Feed&) = delete;
    virtual ~Feed() = default;

    /// The first call returns a complete listing at once. Each later one waits for changes, and
    /// returns none at the deadline or soon after `stop` is requested. Unless it was stopped, its
    /// result includes every write and erase that ended before the call, even if the deadline had
    /// passed. The records of an ended lease may follow later. If it throws, make a new feed.
    virtual Changes next(Deadline deadline, std::stop_token stop) = 0;
  };

  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  /// Creates a lease, which ends `ttl` after it was granted or last renewed. Destroying the Store
  /// object does not end its leases.
  virtual Lease grant(Duration ttl) = 0;
  /// Restarts the lease's time. Returns false if it has ended or the store has forgotten it.
  virtual bool renew(Lease lease) = 0;
  virtual void revoke(Lease lease) = 0;

  /// Writes a new key. Returns its revision, or nothing if the key exists.
  virtual std::optional<Revision> put_if_absent(std::string_view key, std::string_view value,
                                                Lease lease) = 0;
  /// Overwrites the key if its revision is `expected`. Returns the new revision, or nothing if it
  /// is not. A revision from before the store lost its data never matches.
  virtual std::optional<Revision> replace(std::string_view key, std::string_view value, Lease lease,
                                          Revision expected) = 0;
  /// Erases the key if its revision is `expected`, and returns whether it did.
  virtual bool erase(std::string_view key, Revision expected) = 0;

  virtual std::optional<Entry> get(std::string_view key) = 0;
  virtual Listing list(std::string_view prefix) = 0;

  /// Waits for a key under `prefix` to be written, erased or expired. `since` is the revision of an
  /// earlier listing of the same prefix. Returns true if something may have changed since that
  /// listing, and the caller then lists again to see what. Returns false at the deadline, or soon
  /// after `stop` is requested. A key that was created and erased again may go unnoticed.
  virtual bool wait(std::string_view prefix, Revision since, Deadline deadline,
                    std::stop_token stop) = 0;

  /// The store's URL without its user and password, for use in messages.
  virtual std::string url() const = 0;

  /// Follows the changes under `prefix`. The default feed calls `wait` and then `list`, so override
  /// this if your service can tell which keys have changed.
  virtual std::unique_ptr<Feed> follow(std::string_view prefix);
};

struct StoreOptions {
  /// The token of an `http://` store. If it is empty, `FARPOINT_TOKEN` is used.
  std::string token{};
  Duration timeout = std::chrono::seconds(5);
};

/// Opens a store with the back end that the URL's scheme names. An empty URL opens the default
/// store, a directory that is private to this user.
FARPOINT_API std::shared_ptr<Store> open_store(std::string_view url,
                                               const StoreOptions& options = {});

using StoreFactory =
    std::function<std::shared_ptr<Store>(std::string_view url, const StoreOptions&)>;

/// Adds a back end for `scheme` to `open_store`, and so to every Node. Throws `name_taken` if the
/// scheme already has one.
FARPOINT_API void register_store(std::string_view scheme, StoreFactory factory);

}  // namespace farpoint
