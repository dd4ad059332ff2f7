#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/format.hpp"
#include "helpers.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

/// Everything below `root` besides the store's fixed entries.
Strings leftovers(const std::string& root) {
  Strings found;
  for (const char* part : {"/records", "/leases", "/work"}) {
    for (const auto& entry : fs::recursive_directory_iterator(root + part)) {
      found.push_back(entry.path());
    }
  }
  return found;
}

TEST_CASE("the default store is private, and refuses a directory that is not") {
  const TempDir base;
  const ScopedEnv login("XDG_RUNTIME_DIR", "/run/user/" + std::to_string(geteuid()));
  const ScopedEnv temporary("TMPDIR", base.path());
  const std::string root = base / ("farpoint-" + std::to_string(geteuid()));
  const auto store = open_store("");
  CHECK(store->url() == "file://" + root);
  CHECK(fs::status(root).permissions() == fs::perms::owner_all);

  SECTION("a chosen runtime directory comes first") {
    const TempDir other;
    const ScopedEnv chosen("XDG_RUNTIME_DIR", other.path());
    CHECK_THAT(open_store("")->url(), contains(other.path()));
  }
  SECTION("open to others") {
    fs::permissions(root, fs::perms::others_write, fs::perm_options::add);
    CHECK_THAT(message_of([] { open_store(""); }), contains("mode 702"));
    CHECK(error_of([&] { store->get("key"); }) == errc::unauthorized);
  }
  SECTION("a link") {
    fs::rename(root, base / "moved");
    fs::create_directory_symlink(base / "moved", root);
    CHECK(error_of([] { open_store(""); }) == errc::unauthorized);
  }
  SECTION("another user's") {
    if (geteuid() != 0) skip("only root can give a directory to another user");
    REQUIRE(chown(root.c_str(), 1, 1) == 0);
    CHECK(error_of([] { open_store(""); }) == errc::unauthorized);
    CHECK_THAT(message_of([] { open_store(""); }), contains("of user 1 "));
  }
}

TEST_CASE("no key reaches outside the directory, and a revoke leaves no file") {
  const TempDir base;
  const auto store = open_store(base.url() + "/store");
  const auto lease = store->grant(long_lease);
  for (const std::string& key : Strings{"../../x", "..", base / "y", "../bell", "a/b/c/d"}) {
    put(*store, key, "value", lease);
  }
  CHECK(std::distance(fs::directory_iterator(base.path()), {}) == 1);
  store->revoke(lease);
  CHECK(leftovers(base / "store") == Strings{});
}

TEST_CASE("a damaged file is reported, and does not hold its key for good") {
  const TempDir root;
  const auto store = open_store(root.url());
  const auto lease = store->grant(long_lease);
  put(*store, "key", "plain text", lease);
  CHECK_THAT(read_file(root / "records/key.r"), contains("plain text"));
  write_file(root / "records/key.r",
             GENERATE(as<std::string>(), "", "junk", std::string(200, 'f')));
  CHECK(error_of([&] { store->get("key"); }) == errc::bad_record);
  CHECK(store->list("").entries.empty());
  put(*store, "key", "again", lease);
  CHECK(get(*store, "key").value == "again");
}

TEST_CASE("a file store whose directory is removed starts again empty") {
  StoreHost host("file");
  const auto store = open_store(host.url());
  const auto old_lease = store->grant(long_lease);
  put(*store, "key", "old", old_lease);
  Watch watch(*store, "later");
  host.kill();
  CHECK_FALSE(store->renew(old_lease));
  put(*store, "later", "new", store->grant(long_lease));
  CHECK(watch.result());
  CHECK(keys_of(store->list("")) == Strings{"later"});
}

/// How many times this thread has called `read` or its like.
std::size_t reads_by_this_thread() {
  const std::string counters = read_file("/proc/thread-self/io");
  return std::stoul(counters.substr(counters.find("syscr:") + std::size("syscr:")));
}

TEST_CASE("no call waits for the sweep of a large lease, whose files still go") {
  if (!fs::exists("/proc/thread-self/io")) not_applicable("the kernel does not count reads");
  const TempDir root;
  const auto store = open_store(root.url());
  const auto kept = store->grant(long_lease);
  const auto large = store->grant(long_lease);
  constexpr std::size_t count = 500;
  for (std::size_t i = 0; i < count; ++i) put(*store, "segments/" + std::to_string(i), "", large);
  // The lease expires, and a sweep is due.
  const auto past = fs::file_time_type::clock::now() - 1min;
  fs::last_write_time(root / fmt::format("leases/{:016x}/term", large), past);
  fs::last_write_time(root / "swept", past);

  // A sweep reads three files for each record.
  std::size_t allowed = reads_by_this_thread() + count / 5;
  SECTION("a renewal") { CHECK(store->renew(kept)); }
  SECTION("a start") { open_store(root.url())->revoke(store->grant(long_lease)); }
  SECTION("a listing") {
    CHECK(store->list("").entries.empty());
    allowed += count;
  }
  CHECK(reads_by_this_thread() < allowed);
  CHECK(eventually([&] {
    return store->renew(kept) && fs::is_empty(root / "records") &&
           std::distance(fs::directory_iterator(root / "leases"), {}) == 1;
  }));
}

TEST_CASE("a feed finds a record that no journal names, as release 0.1.0 writes it") {
  const TempDir root;
  const auto store = open_store(root.url());
  const auto lease = store->grant(long_lease);
  const auto feed = store->follow("nodes/");
  REQUIRE(feed->next({}, {}).written.empty());
  SECTION("the journal is there") {}
  SECTION("the journal cannot be created") {
    fs::remove_all(root / "journals");
    write_file(root / "journals", "");
    REQUIRE(feed->next({}, {}).complete);
    const Deadline deadline = deadline_after(30ms);
    feed->next(deadline, {});
    CHECK(Clock::now() >= deadline);
  }
  write_file(root / "staged", fmt::format("{:016x} {:016x} {:016x}\nnodes/a\nvalue", 7, lease, 7));
  fs::create_directory(root / "records/nodes.d");
  fs::rename(root / "staged", root / "records/nodes.d/a.r");
  const Store::Changes changes = feed->next(deadline_after(scaled(default_timeout)), {});
  REQUIRE(changes.written.size() == 1);
  CHECK(changes.written[0].value == "value");
}

bool increment(Store& store, Store::Lease lease) {
  const Store::Entry entry = get(store, "count");
  const std::string next = std::to_string(std::stoi(entry.value) + 1);
  return store.replace("count", next, lease, entry.revision).has_value();
}

TEST_ROLE("counter") {
  const auto store = open_patiently(args.at(0));
  int count = 0;
  parent.send("ready");
  while (!parent.ready()) count += increment(*store, std::stoull(args.at(1))) ? 1 : 0;
  parent.send_value(count);
}

TEST_CASE("a writer that is stopped in its lock blocks nobody, and undoes nothing on waking") {
  const TempDir root;
  const auto store = open_patiently(root.url());
  const auto lease = store->grant(long_lease);
  put(*store, "count", "0", lease);
  Peer counter("counter", {.args = {root.url(), std::to_string(lease)}});
  counter.expect("ready");
  const auto stopped_in_lock = [&] {
    counter.resume();
    std::this_thread::sleep_for(1ms);
    counter.stop();
    return std::ranges::any_of(leftovers(root.path()), [](const std::string& path) {
      return fs::path(path).parent_path().filename().string().starts_with("lock-");
    });
  };
  constexpr int rounds = 4;
  for (int round = 0; round < rounds; ++round) {
    REQUIRE(eventually(stopped_in_lock));
    REQUIRE(increment(*store, lease));
  }
  counter.resume();
  counter.send("enough");
  const int theirs = counter.receive_value<int>();
  CHECK(get(*store, "count").value == std::to_string(theirs + rounds));
  counter.finish();
}

TEST_ROLE("churner") {
  const auto store = open_patiently(args.at(0));
  const std::string key = "deep/" + args.at(1) + "/key";
  for (int round = 0; !parent.ready(); ++round) {
    const std::error_code failure = error_of([&] {
      const auto lease = store->grant(100ms);
      if (const auto first = store->put_if_absent(key, "one", lease)) {
        store->erase(key, store->replace(key, "two", lease, *first).value_or(0));
      }
    });
    ROLE_CHECK(!failure || failure == errc::not_found);  // The lease may end on a busy machine.
    if (round == 5) parent.send("busy");
  }
}

TEST_CASE("writers that are killed at any point leave no file for good") {
  const TempDir root;
  for (int i = 0; i < 12; ++i) {
    Peer churner("churner", {.args = {root.url(), std::to_string(i)}});
    churner.expect("busy");
    std::this_thread::sleep_for(i * 70us);
    churner.kill();
  }
  REQUIRE_FALSE(leftovers(root.path()).empty());
  const bool cleared = eventually([&] {
    open_store(root.url());
    return leftovers(root.path()).empty();
  });
  CAPTURE(leftovers(root.path()));
  CHECK(cleared);
}

}  // namespace
}  // namespace farpoint::test
