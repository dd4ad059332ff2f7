// A store that is stopped or full, a process that has no thread to spare, and a forked child.

#include <pthread.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "farpoint/base/log.hpp"
#include "membership/keys.hpp"
#include "membership/member.hpp"
#include "support/servers.hpp"
#include "support/test.hpp"

namespace farpoint::test {
namespace {

using namespace std::chrono_literals;

/// While this exists no thread can start, because each asks for a stack that cannot be mapped.
class NoNewThreads {
 public:
  NoNewThreads() {
    pthread_getattr_default_np(&usual_);
    pthread_attr_t huge;
    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, std::size_t{1} << 60U);
    pthread_setattr_default_np(&huge);
    pthread_attr_destroy(&huge);
  }
  NoNewThreads(const NoNewThreads&) = delete;
  NoNewThreads& operator=(const NoNewThreads&) = delete;
  ~NoNewThreads() {
    pthread_setattr_default_np(&usual_);
    pthread_attr_destroy(&usual_);
  }

 private:
  pthread_attr_t usual_{};
};

auto failures_into(Inbox<std::string>& inbox) {
  return [&inbox](const auto& /*node*/, const Failure& failure) { inbox.push(describe(failure)); };
}

}  // namespace

TEST_CASE("with the store stopped, each call ends and names the store") {
  const std::string kind = GENERATE(from_range(server_kinds()));
  CAPTURE(kind);
  StoreHost host(kind);
  const Duration timeout = scaled(500ms);
  StoreWork work;
  const auto store = open_store(host.url(), {.timeout = timeout});
  Inbox<std::string> found;
  Member member(counting(store, work), "a", {.lease = 1h, .timeout = timeout});
  member.enter("under way", 2, 2 * timeout);
  REQUIRE(await_arrivals(*store, "under way", 1));
  host.process().stop();

  const auto blames_store = [&](const std::string& result) {
    CHECK_THAT(result, contains(describe(errc::timed_out)) && contains(store->url()) &&
                           !contains("members arrived"));
  };
  member.enter("alone", 1, timeout);
  member.enter("alone", 1, timeout);
  constexpr int lookups = 100;
  const std::size_t calls = work.calls;
  for (int i = 0; i < lookups; ++i) member->find_node("b", failures_into(found));
  blames_store(member.publish("kv"));
  for (int i = 0; i < 3; ++i) blames_store(member.barrier_result());
  for (int i = 0; i < lookups; ++i) blames_store(found.pop());
  CHECK(work.calls < calls + lookups / 2);  // Otherwise their timeouts would have added up.
  CHECK(error_of([&] { member.peers(); }) == errc::timed_out);

  // The node's timeout holds even if the store's own is longer.
  const auto patient = open_store(host.url(), {.timeout = 1h});
  CHECK_THAT(message_of([&] { const Member late(patient, "late", {.timeout = 50ms}); }),
             contains(store->url()) && contains("did not answer"));
  host.process().resume();
  CHECK(eventually([&] { return patient.use_count() == 1; }));
  CHECK_FALSE(has_node(*patient, "late"));
}

TEST_ROLE("full disk") {
  const std::string& root = args.at(0);
  ROLE_CHECK(mount("store", root.c_str(), "tmpfs", 0, "size=512k") == 0);
  Inbox<std::string> warnings;
  set_log_level(LogLevel::warn);
  set_log_sink([&](LogLevel, std::string_view line) { warnings.push(std::string(line)); });
  {
    StoreWork work;
    const auto store = open_store("file://" + root);
    Member member(counting(store, work), "a", {.lease = scaled(2s)});
    for (std::size_t outage = 1; outage <= 2; ++outage) {
      std::ofstream(root + "/filler") << std::string(1U << 20U, 'x');
      for (int i = 0; i < 3; ++i) {
        ROLE_CHECK(member.publish(fmt::format("{}-{}", outage, i)).find("No space left") !=
                   std::string::npos);
        const std::size_t calls = work.calls;  // Each retry renews, lists and writes.
        ROLE_CHECK(eventually([&] { return work.calls >= calls + 4; }));
      }
      ROLE_CHECK(warnings.pop().find("No space left") != std::string::npos);
      ROLE_CHECK(warnings.empty());
      std::filesystem::remove(root + "/filler");
      ROLE_CHECK(eventually([&] {
        return store->list(detail::keys::segments).entries.size() == 3 * outage &&
               member.retract("absent") == "ok";
      }));
      // One more renewal shows that the thread has found its queue empty.
      const std::size_t calls = work.calls;
      ROLE_CHECK(eventually([&] { return work.calls > calls; }));
    }
    // The lease has its term, the node's record and the segments, and no file of a failed attempt.
    const std::filesystem::recursive_directory_iterator leases(root + "/leases");
    ROLE_CHECK(std::distance(begin(leases), end(leases)) == 1 + 2 + 6);
  }
  set_log_sink({});
  parent.send("done");
}

TEST_CASE("a full disk is logged once, and the segments are published when there is room") {
  if (run({"unshare", "--mount", "true"}).status != 0) skip("mount namespaces are not permitted");
  const TempDir dir;
  Peer node("full disk", {.args = {dir.path()}, .prefix = {"unshare", "--mount"}});
  CHECK(node.receive() == "done");
  node.finish();
}

TEST_CASE("when no thread can start, each call fails with resource_limit or does without") {
  const TempDir dir;
  const auto store = open_store(dir.url());
  Inbox<std::string> present;
  Inbox<std::string> absent;
  const Member other(store, "other");
  Member member(store, "a");
  const auto no_thread = contains(describe(errc::resource_limit));
  {
    const NoNewThreads limit;
    CHECK(error_of([&] { const Member late(dir.url(), "late"); }) == errc::resource_limit);
    CHECK_FALSE(has_node(*store, "late"));
    CHECK(member.publish("kv") == "ok");
    CHECK(member.find_segment("a", "kv"));
    CHECK(member.peers() == Strings{"other"});
    member->suspect(other.incarnation(), detail::Suspicion::unanswered);
    CHECK_THAT(member.barrier("step", 1), no_thread);
    CHECK(error_of([&] { member->watch_peers(); }) == errc::resource_limit);

    const auto ticket = member->find_node("other", failures_into(present));
    CHECK(present.pop() == "ok");
    member->find_node("absent", failures_into(absent));
    CHECK(absent.pop() == "ok");
    CHECK_THAT(absent.pop(), no_thread);
    member->keep_watching(ticket);
    CHECK_THAT(present.pop(), no_thread);
  }
  CHECK(member.barrier("step", 1) == "ok");
  member->watch_peers();
  CHECK(member.next_event() == "joined other");
}

TEST_CASE("a forked child opens stores and joins their jobs") {
  const TempDir dir;
  auto inherited = open_store(dir.url());
  const Member in_files(dir.url(), "parent");
  Member in_memory("mem://forked", "parent");
  in_memory.enter("step", 2);
  REQUIRE(await_arrivals(*open_store("mem://forked"), "step", 1));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    bool right = false;
    const std::string failure = message_of([&] {
      inherited.reset();
      // The child's `mem://` is its own, so the name is free there.
      Member alone("mem://forked", "parent");
      Member joined(dir.url(), "child");
      right = alone.barrier("step", 1) == "ok" && joined.peers() == Strings{"parent"};
    });
    _exit(right && failure.empty() ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

}  // namespace farpoint::test
