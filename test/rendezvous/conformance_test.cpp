// The tests that every Store back end must pass. FARPOINT_TEST_STORE=URL runs them on that store
// alone, and FARPOINT_TEST_PLUGIN=FILE first loads a shared object that registers its scheme.

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <map>

#include "helpers.hpp"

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

TEST_CASE("the example back end conforms") {
  const Output suite =
      run({build_path("test/test_rendezvous"), "[conformance]~[processes]"},
          {.env = {"FARPOINT_TEST_STORE=map://", "FARPOINT_TEST_RESULTS",
                   "FARPOINT_TEST_PLUGIN=" + build_path("examples/libmap_store.so")}});
  CAPTURE(suite.out, suite.err);
  CHECK(suite.status == 0);
}

TEST_CASE("two nodes meet in the example back end") {
  const Output output = run({build_path("examples/own_store")});
  CAPTURE(output.err);
  CHECK(output.out == "through map://: 42\n");
  CHECK(output.status == 0);
}

TEST_CASE("the thin-layer examples exchange an address and a key through a store") {
  const TempDir directory;
  const ProcessOptions options{.env = {"UCX_NET_DEVICES=lo", "UCX_TLS=tcp"}};
  Process writer({build_path("examples/store_writer"), directory.url()}, options);
  const Output owner = run({build_path("examples/store_owner"), directory.url()}, options);
  CAPTURE(owner.err, writer.err());
  CHECK_THAT(owner.out, contains("received: hello through UCP\n"));
  CHECK(owner.status == 0);
  CHECK(writer.wait() == 0);
}

TEST_CASE("a node makes as many store calls in a large job as in a small one") {
  const auto calls = [](const char* nodes) {
    const Output output = run({build_path("bench/rendezvous"), "--nodes", nodes});
    REQUIRE(output.status == 0);
    const std::string& report = output.out;
    const std::size_t start = report.find("per node:");
    return report.substr(start, report.find(';', start) - start);
  };
  CHECK(calls("12") == calls("60"));
}

}  // namespace
}  // namespace farpoint::test
