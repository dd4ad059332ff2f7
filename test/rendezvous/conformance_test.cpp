// The tests that every Store back end must pass. FARPOINT_TEST_STORE=URL runs them on that store
// alone, and FARPOINT_TEST_PLUGIN=FILE first loads a shared object that registers its scheme.

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <map>

#include "base/format.hpp"
#include "helpers.hpp"
#include "rendezvous/table.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

Strings targets() {
  if (environment("FARPOINT_TEST_STORE").empty()) return store_kinds();
  return {"yours"};
}

std::string url_of(const std::string& target) {
  if (target == "yours") return environment("FARPOINT_TEST_STORE");
  static std::map<std::string, StoreHost> hosts;
  return hosts.try_emplace(target, target).first->second.url();
}

std::shared_ptr<Store> open_target(const std::string& url) {
  const std::string plugin = environment("FARPOINT_TEST_PLUGIN");
  if (!plugin.empty() && dlopen(plugin.c_str(), RTLD_NOW) == nullptr) {
    throw std::runtime_error(dlerror());  // NOLINT(concurrency-mt-unsafe): glibc's is per thread.
  }
  return open_patiently(url);
}

/// A store with a key prefix and a lease for one test, since the store may hold other records.
struct Subject {
  explicit Subject(const std::string& target) : url(url_of(target)) {}
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;
  ~Subject() {
    message_of([this] { store->revoke(lease); });
  }

  std::string url;
  std::shared_ptr<Store> store = open_target(url);
  std::string top = "conformance-" + std::to_string(random_id()) + '/';
  std::string key = top + "key";
  Store::Lease lease = store->grant(long_lease);
};

#define FOR_EACH_STORE                                        \
  const std::string target = GENERATE(from_range(targets())); \
  CAPTURE(target);                                            \
  const Subject subject(target);                              \
  [[maybe_unused]] Store& store = *subject.store;             \
  [[maybe_unused]] const std::string& top = subject.top;      \
  [[maybe_unused]] const std::string& key = subject.key;      \
  [[maybe_unused]] const Store::Lease lease = subject.lease

/// The values under a prefix, as a feed reports them.
struct Followed {
  Followed(Store& store, const std::string& prefix) : feed(store.follow(prefix)) {
    REQUIRE(read(Deadline::max()).complete);
  }

  Store::Changes read(Deadline deadline = {}) {
    const Store::Changes changes = feed->next(deadline, {});
    if (changes.complete) values.clear();
    for (const std::string& key : changes.erased) values.erase(key);
    for (const Store::Entry& entry : changes.written) values[entry.key] = entry.value;
    return changes;
  }

  bool comes_to(std::size_t size) {
    const Deadline deadline = deadline_after(scaled(default_timeout));
    while (values.size() != size && Clock::now() < deadline) read(deadline);
    return Clock::now() < deadline;
  }

  std::unique_ptr<Store::Feed> feed;
  std::map<std::string, std::string> values;
};

TEST_CASE("a write or an erase happens only at the expected revision", "[conformance]") {
  FOR_EACH_STORE;
  CHECK_FALSE(store.get(key));
  CHECK_FALSE(store.replace(key, "none", lease, 0));
  CHECK_FALSE(store.erase(key, 0));
  const auto first = put(store, key, "one", lease);
  CHECK_FALSE(store.put_if_absent(key, "one", lease));
  CHECK(get(store, key).revision == first);

  const auto second = store.replace(key, "two", lease, first).value_or(first);
  CHECK(second != first);
  CHECK_FALSE(store.replace(key, "three", lease, first));
  CHECK_FALSE(store.erase(key, first));
  CHECK(get(*open_target(subject.url), key).value == "two");
  CHECK(store.erase(key, second));
  CHECK_FALSE(store.erase(key, second));
  CHECK_FALSE(store.replace(key, "four", lease, second));
  CHECK(store.list(top).entries.empty());
}

TEST_CASE("keys and values are any bytes, listed in order by any prefix", "[conformance]") {
  FOR_EACH_STORE;
  std::string bytes;
  for (int i = 0; i < 256; ++i) bytes += static_cast<char>(i);
  const std::size_t room = Store::max_key_size - top.size();
  Strings keys{"",    "a",     "A",    "a/",       "a/b", "a//b",  "ab",  "a.d/b",
               "a.r", ".",     "..",   "../../x",  "%2e", "a b",   "a+b", "a?x#",
               "*",   "[a]\\", "\xff", "\xff\xff", "né",  "a\0b"s, bytes};
  for (const std::size_t size : {79, 80, 81, 160}) keys.emplace_back(size, 'x');
  keys.push_back(std::string(80, 'x') + "/y");
  for (const char c : {'x', '/', '\xfe'}) keys.emplace_back(room, c);
  for (std::string& name : keys) {
    name.insert(0, top);
    put(store, name, bytes + name, lease);
  }
  std::ranges::sort(keys);
  for (const std::string& name : keys) {
    CAPTURE(name);
    CHECK(get(store, name).key == name);
    CHECK(get(store, name).value == bytes + name);
    Strings expected;
    std::ranges::copy_if(keys, std::back_inserter(expected),
                         [&](const std::string& other) { return other.starts_with(name); });
    CHECK(keys_of(store.list(name)) == expected);
  }
}

TEST_CASE("the largest key and value fit, and one byte more is refused", "[conformance]") {
  FOR_EACH_STORE;
  const std::string value(Store::max_value_size, '\x80');
  const std::string long_key = top + std::string(Store::max_key_size - top.size(), 'k');
  const auto revision = put(store, long_key, value, lease);
  put(store, key, "", lease);
  CHECK(error_of([&] { store.put_if_absent(long_key + 'k', "", lease); }) == errc::too_large);
  CHECK(error_of([&] { store.replace(long_key, value + '!', lease, revision); }) ==
        errc::too_large);
  CHECK((get(store, long_key).value == value));
  CHECK(get(store, key).value.empty());
}

TEST_CASE("an old holder can neither erase nor overwrite its successor", "[conformance]") {
  FOR_EACH_STORE;
  const auto old_lease = store.grant(long_lease);
  const auto old_revision = put(store, key, "old", old_lease);
  put(store, top + "other", "old", old_lease);
  REQUIRE(store.replace(key, "new", lease, old_revision));

  CHECK_FALSE(store.replace(key, "old", old_lease, old_revision));
  CHECK_FALSE(store.erase(key, old_revision));
  store.revoke(old_lease);
  store.revoke(old_lease);
  CHECK(keys_of(store.list(top)) == Strings{key});
  CHECK(get(store, key).value == "new");
  CHECK_FALSE(store.renew(old_lease));
  CHECK(error_of([&] { store.put_if_absent(top + "late", "", old_lease); }) == errc::not_found);
}

TEST_CASE("a lease lasts while renewed, then frees its keys and wakes watchers", "[conformance]") {
  FOR_EACH_STORE;
  const Duration ttl = scaled(500ms);
  const auto kept = store.grant(ttl);
  put(store, top + "kept", "", kept);
  const Deadline start = Clock::now();
  const auto dropped = store.grant(ttl);
  const auto revision = put(store, key, "dropped", dropped);

  Watch watch(store, key);
  while (watch.stays_quiet() && Clock::now() < start + scaled(default_timeout)) {
    REQUIRE(store.renew(kept));
  }
  CHECK(watch.result());
  CHECK(Clock::now() - start >= ttl - 10ms);
  CHECK(keys_of(store.list(top)) == Strings{top + "kept"});
  CHECK_FALSE(store.renew(dropped));
  CHECK(put(store, key, "next", lease) != revision);
  store.revoke(kept);
}

TEST_CASE("a wait hears of each kind of change under its prefix", "[conformance][threads]") {
  FOR_EACH_STORE;
  const auto writer = open_target(subject.url);
  const auto brief = store.grant(long_lease);
  const std::string prefix = top + "[*\\";
  const std::string name = prefix + "/key";
  put(store, name + "2", "", brief);
  const std::vector<std::function<void()>> changes{
      [&] { put(*writer, name, "one", lease); },
      [&] { writer->replace(name, "two", lease, get(*writer, name).revision); },
      [&] { writer->erase(name, get(*writer, name).revision); }, [&] { writer->revoke(brief); }};
  for (const auto& change : changes) {
    const auto before = store.list(prefix).revision;
    Watch watch(store, prefix);
    CHECK(watch.stays_quiet());
    change();
    CHECK(watch.result());
    CHECK(store.wait(prefix, before, deadline_after(scaled(default_timeout)), {}));
  }
}

TEST_CASE("a wait with nothing to tell ends at its deadline or stop", "[conformance][threads]") {
  FOR_EACH_STORE;
  const auto since = store.list(key).revision;
  Watch watch(store, key);
  put(store, top + "elsewhere", "", lease);
  store.renew(lease);
  const Deadline deadline = deadline_after(30ms);
  CHECK_FALSE(store.wait(key, since, deadline, {}));
  CHECK(Clock::now() >= deadline);
  CHECK_FALSE(store.wait(key, since, Deadline{}, {}));
  watch.stop();
  CHECK_FALSE(watch.result());
}

TEST_CASE("a feed reports each kind of change under its prefix", "[conformance][threads]") {
  FOR_EACH_STORE;
  using Values = std::map<std::string, std::string>;
  const auto writer = open_target(subject.url);
  const std::string prefix = top + "[*\\";
  const std::string odd = prefix + "/\n\0\xff"s;
  const auto first = put(store, prefix, "one", lease);
  Followed followed(store, prefix);
  CHECK(followed.values == Values{{prefix, "one"}});

  put(*writer, top + "elsewhere", "", lease);
  const auto second = put(*writer, odd, "two", lease);
  REQUIRE(writer->replace(prefix, "three", lease, first));
  followed.read();
  CHECK(followed.values == Values{{prefix, "three"}, {odd, "two"}});
  REQUIRE(writer->erase(odd, second));
  followed.read();
  CHECK(followed.values == Values{{prefix, "three"}});

  const Deadline deadline = deadline_after(30ms);
  followed.read(deadline);
  CHECK(Clock::now() >= deadline);
  std::stop_source stop;
  auto stopped = std::async(std::launch::async,
                            [&] { return followed.feed->next(Deadline::max(), stop.get_token()); });
  CHECK(stopped.wait_for(30ms) == std::future_status::timeout);
  stop.request_stop();
  CHECK(stopped.get().written.empty());

  const auto revoked = writer->grant(long_lease);
  auto woken = std::async(std::launch::async, [&] { return followed.comes_to(2); });
  put(*writer, odd, "revoked", revoked);
  CHECK(woken.get());
  writer->revoke(revoked);
  CHECK(followed.comes_to(1));
  put(*writer, odd, "expires", writer->grant(scaled(500ms)));
  followed.read();
  CHECK(followed.comes_to(1));
}

TEST_CASE("the feed of a built-in store reads only what has changed") {
  const std::string kind = GENERATE(from_range(store_kinds()));
  CAPTURE(kind);
  const Subject subject(kind);
  Store& store = *subject.store;
  const auto key = [&](int i) { return subject.top + std::to_string(100 + i); };
  constexpr int count = 70;
  for (int i = 0; i < count; ++i) put(store, key(i), "old", subject.lease);
  Followed followed(store, subject.top);
  for (const int i : {0, 33, 34, count - 1})
    REQUIRE(store.erase(key(i), get(store, key(i)).revision));
  put(store, key(count), "new", subject.lease);
  const Store::Changes changes = followed.read();
  CHECK_FALSE(changes.complete);
  CHECK(changes.written.size() == 1);
  CHECK(changes.erased.size() == 4);
  Strings keys;
  for (const auto& [name, value] : followed.values) keys.push_back(name);
  CHECK(keys == keys_of(store.list(subject.top)));
}

TEST_CASE("a feed never takes a store that has lost its data for the old one") {
  const std::string kind = GENERATE("file", "http", "redis", "etcd");
  CAPTURE(kind);
  StoreHost host(kind);
  const auto store = open_patiently(host.url());
  put(*store, "old", "", store->grant(long_lease));
  Followed followed(*store, "");
  if (kind == "redis") {
    host.control({"FLUSHALL"});  // Unlike a restart, this leaves the feed's connection open.
  } else {
    host.restart();
  }
  // The same steps again bring etcd's counter to where it was.
  put(*store, "new", "", store->grant(long_lease));
  followed.read();
  CHECK(followed.values == std::map<std::string, std::string>{{"new", ""}});
}

TEST_CASE("the records of a large lease end together, and their keys are free", "[conformance]") {
  FOR_EACH_STORE;
  constexpr int count = 600;
  const auto large = store.grant(long_lease);
  in_threads(4, [&](int first) {
    for (int i = first; i < count; i += 4) put(store, top + std::to_string(1000 + i), "", large);
  });
  const Store::Entry last = get(store, top + std::to_string(1000 + count - 1));
  Followed followed(store, top);
  store.revoke(large);
  CHECK_FALSE(store.get(last.key));
  CHECK_FALSE(store.renew(large));
  CHECK_FALSE(store.replace(last.key, "stale", lease, last.revision));
  put(store, last.key, "successor", lease);
  CHECK(keys_of(store.list(top)) == Strings{last.key});
  CHECK(followed.comes_to(1));
  followed.read();
  CHECK(followed.values[last.key] == "successor");
}

TEST_CASE("a table removes few records of an ended lease at a time, and all in the end") {
  std::size_t changes = 0;
  rendezvous::Table table([&](std::string_view) { ++changes; });
  const auto lease = table.grant(long_lease);
  constexpr std::size_t count = 2000;
  for (std::size_t i = 0; i < count; ++i) table.put(std::to_string(i), "", lease, std::nullopt);
  changes = 0;
  table.revoke(lease);
  CHECK(changes < count / 4);
  CHECK(table.list("").entries.empty());
  for (std::size_t i = 0; i < count && table.next_expiry() != Deadline::max(); ++i) table.expire();
  CHECK(changes == count);
}

TEST_CASE("Redis removes few records of an ended lease in one call, and all in the end") {
  const StoreHost host("redis");
  const auto store = open_patiently(host.url());
  const auto kept = store->grant(long_lease);
  const auto large = store->grant(long_lease);
  constexpr int count = 1000;
  for (int i = 0; i < count; ++i) put(*store, std::to_string(i), "", large);
  const auto records = [&] {
    return std::stoi(host.control({"ZCARD", "farpoint:{job}:index"})) / 2;
  };
  REQUIRE(records() == count);
  host.control({"ZADD", "farpoint:{job}:ends", "1", fmt::format("{:016x}", large)});  // It expires.
  CHECK(store->renew(kept));
  CHECK(records() > count / 2);
  CHECK_FALSE(store->get("999"));
  put(*store, "999", "successor", kept);
  CHECK(eventually([&] { return store->renew(kept) && records() == 1; }));
  CHECK(get(*store, "999").value == "successor");
}

TEST_CASE("a listing is complete past a page", "[conformance]") {
  FOR_EACH_STORE;
  constexpr int count = 1100;
  Strings keys;
  for (int i = 0; i < count; ++i) keys.push_back(top + std::to_string(10000 + i));
  in_threads(4, [&](int first) {
    for (int i = first; i < count; i += 4) put(store, keys[i], "value", lease);
  });
  const Store::Listing listing = store.list(top);
  CHECK((keys_of(listing) == keys));
  CHECK_FALSE(store.wait(top, listing.revision, deadline_after(1ms), {}));
}

TEST_CASE("racing threads lose no update", "[conformance][threads]") {
  FOR_EACH_STORE;
  std::atomic<int> creators = 0;
  in_threads(4, [&](int) {
    if (store.put_if_absent(key, "0", lease)) ++creators;
    for (int done = 0, tries = 0; done < 15 && tries < 10000; ++tries) {
      const Store::Entry entry = get(store, key);
      const std::string next = std::to_string(std::stoi(entry.value) + 1);
      if (store.replace(key, next, lease, entry.revision)) ++done;
    }
  });
  CHECK(creators == 1);
  CHECK(get(store, key).value == "60");
}

TEST_ROLE("racer") {
  const auto store = open_target(args.at(0));
  const auto lease = store->grant(long_lease);
  parent.send("ready");
  while (const auto key = parent.next()) {
    parent.send_value(store->put_if_absent(*key, args.at(1), lease).has_value());
  }
  store->revoke(lease);
}

TEST_CASE("of 16 processes that race for a key exactly one wins", "[conformance][processes]") {
  const std::string target = GENERATE(
      filter([](const std::string& kind) { return kind != "mem"; }, from_range(targets())));
  CAPTURE(target);
  const Subject subject(target);
  std::list<Peer> racers;
  for (int i = 0; i < 16; ++i) {
    racers.emplace_back("racer", PeerOptions{.args = {subject.url, std::to_string(i)}});
  }
  for (Peer& racer : racers) racer.expect("ready");
  for (int round = 0; round < 5; ++round) {
    const std::string key = subject.top + std::to_string(round) + "/name";
    for (Peer& racer : racers) racer.send(key);
    Strings winners;
    for (int i = 0; Peer & racer : racers) {
      if (racer.receive_value<bool>()) winners.push_back(std::to_string(i));
      ++i;
    }
    CHECK(winners == Strings{get(*subject.store, key).value});
  }
  for (Peer& racer : racers) racer.finish();
}

TEST_CASE("jobs do not see each other") {
  const std::string kind = GENERATE(from_range(store_kinds()));
  CAPTURE(kind);
  const std::string url = url_of(kind);
  const Strings jobs{url + "7", url + "70", url + "7/a", url + "7*", url + "7:data"};
  for (const std::string& job : jobs) {
    const auto store = open_patiently(job);
    const auto lease = store->grant(long_lease);
    for (const char* key : {"", "0", "a/0"}) put(*store, key, job, lease);
  }
  for (const std::string& job : jobs) {
    // The same job, with an upper-case scheme and a trailing slash.
    std::string spelled = job + '/';
    spelled[0] = static_cast<char>(spelled[0] - 'a' + 'A');
    const Store::Listing listing = open_patiently(spelled)->list("");
    CHECK(keys_of(listing) == Strings{"", "0", "a/0"});
    for (const Store::Entry& entry : listing.entries) CHECK(entry.value == job);
  }
}

}  // namespace
}  // namespace farpoint::test
