#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <unordered_map>

#include "base/backoff.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "rendezvous/backends.hpp"
#include "rendezvous/file/feed.hpp"
#include "rendezvous/file/files.hpp"
#include "rendezvous/file/futex_file.hpp"
#include "rendezvous/file/leases.hpp"
#include "rendezvous/file/records.hpp"
#include "rendezvous/file/sweeper.hpp"

namespace farpoint::rendezvous {
namespace {

using namespace std::chrono_literals;
using Outcome = RecordFiles::Outcome;

// A longer root would not leave room in PATH_MAX for the longest key.
constexpr std::size_t longest_root = 900;
// A listing removes at most this many expired records, and leaves the rest to the sweeps.
constexpr std::size_t removals_per_listing = 4;

enum class Sharing { as_found, owner_only };

void require_private(const std::string& root) {
  struct stat status {};
  if (lstat(root.c_str(), &status) != 0) throw system_error("cannot read " + quote(root));
  if (S_ISDIR(status.st_mode) && status.st_uid == geteuid() && (status.st_mode & 077U) == 0) return;
  throw make_error(errc::unauthorized,
                   "the default store {} must be a directory of user {} with mode 700, but it is "
                   "{} of user {} with mode {:o}; remove it, or set FARPOINT_RENDEZVOUS",
                   quote(root), geteuid(), S_ISDIR(status.st_mode) ? "one" : "a file or link",
                   status.st_uid, status.st_mode & 0777U);
}

class FileStore final : public BuiltinStore {
 public:
  FileStore(std::string root, Sharing sharing, Duration timeout)
      : BuiltinStore("file://" + root),
        root_(std::move(root)),
        sharing_(sharing),
        timeout_(timeout) {
    make_directories();
    sweeper_.start_if_due();
  }

  Lease grant(Duration ttl) override {
    ttl = checked_ttl(ttl);
    sweeper_.start_if_due();
    std::optional<Lease> lease;
    retry([&] {
      make_directories();
      lease = leases_.grant(ttl);
      return lease ? Outcome::done : Outcome::try_again;
    });
    return lease.value_or(0);
  }

  bool renew(Lease lease) override {
    const bool renewed = leases_.renew(lease);
    if (renewed) sweeper_.start_if_due();
    return renewed;
  }

  void revoke(Lease lease) override { clear_away(lease); }

  bool erase(std::string_view key, Revision expected) override {
    check_key(key);
    const auto found = records_.read(key);
    if (!found || !alive(*found) || !remove(key, expected)) return false;
    leases_.detach(found->lease, expected);
    return true;
  }

  std::optional<Entry> get(std::string_view key) override {
    check_key(key);
    check_root();
    auto found = records_.read(key);
    if (found && found->damaged()) {
      throw make_error(errc::bad_record, "the file of the record {} in {} is damaged", quote(key),
                       url());
    }
    if (!found || !alive(*found)) return std::nullopt;
    return std::move(found->entry);
  }

  Listing list(std::string_view prefix) override { return scan(prefix).listing; }

  bool wait(std::string_view prefix, Revision since, Deadline deadline,
            std::stop_token stop) override {
    Backoff pause(100us, 50ms);
    for (bool woken = false;;) {
      const auto futexes = futex_file();
      const std::stop_callback on_stop(stop, [&] { futexes->wake(prefix); });
      const std::uint32_t counter = futexes->counter(prefix);
      if (stop.stop_requested()) return false;
      const Deadline start = Clock::now();
      const Scan found = scan(prefix);
      if (found.listing.revision != since) return true;
      const Deadline now = Clock::now();
      if (now >= deadline) return false;
      // A busy prefix may share our futex, and must not cost every waiter a scan for each write.
      if (woken) sleep_until(std::min(deadline, now + pause.next()), stop);
      futexes->sleep(prefix, counter,
                     std::min({poll_period(now - start), deadline - Clock::now(),
                               found.first_end - WallClock::now()}));
      woken = futexes->counter(prefix) != counter;
    }
  }

  std::unique_ptr<Feed> follow(std::string_view prefix) override {
    check_key(prefix);
    return std::make_unique<FileFeed>(root_, prefix, [this] {
      check_root();
      return futex_file();
    });
  }

 private:
  struct Scan {
    Listing listing;
    WallClock::time_point first_end = WallClock::time_point::max();
  };

  void make_directories() const {
    std::error_code ignored;  // If this fails, mkdir below fails too and gives the cause.
    std::filesystem::create_directories(std::filesystem::path(root_).parent_path(), ignored);
    if (mkdir(root_.c_str(), 0700) != 0 && errno != EEXIST) {
      throw system_error("cannot create the store's directory " + quote(root_));
    }
    if (sharing_ == Sharing::owner_only) require_private(root_);
    for (const char* name : {"/records", "/leases", "/work"}) files::make_directory(root_ + name);
  }

  // If a /tmp cleaner removes the default directory, another user could create one in its place.
  void check_root() const {
    if (sharing_ == Sharing::owner_only && access(root_.c_str(), F_OK) == 0) require_private(root_);
  }

  template <class Attempt>
  bool retry(const Attempt& attempt) const {
    const Deadline deadline = deadline_after(timeout_);
    for (int count = 0;; ++count) {
      if (const Outcome outcome = attempt(); outcome != Outcome::try_again) {
        return outcome == Outcome::done;
      }
      // Always retry a few times, since this process may have been stopped past the deadline.
      if (count > 2 && Clock::now() > deadline) {
        throw make_error(errc::timed_out, "other processes kept changing the store {} for {}",
                         url(), format_duration(timeout_));
      }
      if (count > 0) make_directories();
    }
  }

  Outcome try_create(const Record& record) {
    const auto found = records_.read(record.entry.key);
    if (found && alive(*found)) return Outcome::refused;
    if (found) remove(record.entry.key, found->entry.revision);
    return records_.create(record) == Outcome::done ? Outcome::done : Outcome::try_again;
  }

  Outcome try_replace(const Record& record, Revision expected) {
    const auto found = records_.read(record.entry.key);
    if (!found || !alive(*found)) return Outcome::refused;
    const Outcome outcome = records_.replace(record, expected);
    if (outcome == Outcome::done) leases_.detach(found->lease, expected);
    return outcome;
  }

  std::optional<Revision> put(std::string_view key, std::string_view value, Lease lease,
                              std::optional<Revision> expected) override {
    const Revision revision = random_id();
    const Record record{{std::string(key), std::string(value), revision}, lease};
    if (!leases_.attach(lease, revision, key)) throw lease_ended(url());
    bool written = false;
    try {
      written =
          retry([&] { return expected ? try_replace(record, *expected) : try_create(record); });
    } catch (const Error& error) {
      // A node retries for as long as the disk is full, and must not fill it with each attempt.
      if (error.code() == errc::resource_limit) leases_.detach(lease, revision);
      throw;
    }
    if (!written) {
      leases_.detach(lease, revision);
      return std::nullopt;
    }
    if (!leases_.end_of(lease)) {
      // The process that cleaned up the lease may have run before this record existed.
      remove(key, revision);
      throw lease_ended(url());
    }
    announce(key);
    return revision;
  }

  bool remove(std::string_view key, Revision revision) {
    if (!retry([&] { return records_.erase(key, revision); })) return false;
    announce(key);
    return true;
  }

  void announce(std::string_view key) {
    Journal::append(root_, key);
    futex_file()->wake(key);
  }

  bool alive(const Record& record) const {
    return !record.damaged() && leases_.end_of(record.lease);
  }

  Scan scan(std::string_view prefix) {
    check_key(prefix);
    check_root();
    Scan found;
    std::size_t removals = 0;
    std::unordered_map<Lease, std::optional<WallClock::time_point>> ends;
    records_.for_each(prefix, [&](Record record) {
      const auto [known, added] = ends.try_emplace(record.lease);
      auto& end = known->second;
      if (added) end = leases_.end_of(record.lease);
      if (end) {
        found.first_end = std::min(found.first_end, *end);
        found.listing.entries.push_back(std::move(record.entry));
      } else if (++removals <= removals_per_listing) {
        remove(record.entry.key, record.entry.revision);
      }
    });
    auto& entries = found.listing.entries;
    std::ranges::sort(entries, {}, &Entry::key);
    // A directory that changes while it is read may give a name twice.
    entries.erase(std::ranges::unique(entries, {}, &Entry::key).begin(), entries.end());
    // Revisions are random, so their sum changes whenever the listing does.
    for (const Entry& entry : entries) found.listing.revision += entry.revision;
    return found;
  }

  // Returns false if the store is being closed.
  bool clear_away(Lease lease) {
    return leases_.revoke(lease, [&](std::string_view key, Revision revision) {
      if (!remove(key, revision)) remove(key, 0);  // Revision 0 matches a damaged file.
      return sweeper_.step();
    });
  }

  // Removes temporary files, unread journals and expired leases.
  void sweep() {
    records_.sweep();
    Journal::sweep(root_);
    for (const Lease lease : leases_.all()) {
      if (!leases_.end_of(lease) && !clear_away(lease)) return;
    }
  }

  std::shared_ptr<const FutexFile> futex_file() {
    // The file's name is part of the directory's format, which all releases share.
    const std::scoped_lock lock(futexes_mutex_);
    if (!futexes_ || !futexes_->current()) futexes_ = std::make_shared<FutexFile>(root_ + "/bell");
    return futexes_;
  }

  std::string root_;
  Sharing sharing_;
  Duration timeout_;
  RecordFiles records_{root_};
  LeaseFiles leases_{root_};
  std::mutex futexes_mutex_;
  std::shared_ptr<const FutexFile> futexes_;
  Sweeper sweeper_{root_, [this] { sweep(); }};  // It is last, because its thread uses the others.
};

std::shared_ptr<Store> open_directory(std::string root, Sharing sharing,
                                      const StoreOptions& options) {
  while (root.size() > 1 && root.ends_with('/')) root.pop_back();
  if (root.size() > longest_root) {
    throw make_error(errc::too_large, "a store's directory may have a path of {} bytes, not {}",
                     longest_root, root.size());
  }
  return std::make_shared<FileStore>(std::move(root), sharing, options.timeout);
}

}  // namespace

std::shared_ptr<Store> open_file(std::string_view url, const StoreOptions& options) {
  url.remove_prefix(url.starts_with("file://localhost/") ? std::size("file://localhost") - 1
                                                         : std::size("file://") - 1);
  if (!url.starts_with('/') || url.find_first_not_of('/') == std::string_view::npos) {
    throw Error(errc::invalid_argument,
                "the rendezvous URL is malformed: file:// takes the absolute path of a directory, "
                "as in file:///shared/job7");
  }
  return open_directory(std::string(url), Sharing::as_found, options);
}

std::shared_ptr<Store> open_default(const StoreOptions& options) {
  const std::string user = std::to_string(geteuid());
  for (const char* variable : {"XDG_RUNTIME_DIR", "TMPDIR"}) {
    const std::string base = environment(variable);
    // Logins have /run/user/UID while cron and batch jobs do not, so they would never meet there.
    if (base.starts_with('/') && std::filesystem::path(base).parent_path() != "/run/user" &&
        access(base.c_str(), W_OK | X_OK) == 0) {
      return open_directory(std::filesystem::path(base) / ("farpoint-" + user), Sharing::owner_only,
                            options);
    }
  }
  return open_directory("/tmp/farpoint-" + user, Sharing::owner_only, options);
}

}  // namespace farpoint::rendezvous
