// What many links and segments cost, and what a kill leaves behind.

#include <cstdio>
#include <filesystem>

#include "faults/faults.hpp"

namespace farpoint::test {
namespace {

/// What an actor spends on the first tenth of something, and on all of it.
class Growth {
 public:
  Growth(std::string what, Actor& actor)
      : what_(std::move(what)), pid_(actor.process().pid()), start_(usage_of(pid_)) {}

  void measure(std::size_t count) {
    const Usage spent = usage_of(pid_) - start_;
    std::printf("%s, %zu: %s\n", what_.c_str(), count, describe(spent).c_str());
    spent_.push_back(spent);
  }

  /// Ten times as many may cost ten times as much; a square would make it a hundred. The margins
  /// are for pools that grow in steps, and for a noisy clock.
  void check_linear() const {
    const Usage& tenth = spent_.at(0);
    const Usage& all = spent_.at(1);
    CAPTURE(what_);
    CHECK(milliseconds(all.cpu) < milliseconds(30 * tenth.cpu + scaled(200ms)));
    CHECK(all.descriptors <= 11 * std::max<std::int64_t>(tenth.descriptors, 0) + 16);
    if (sanitized) return;
    CHECK(all.memory <= 15 * std::max<std::int64_t>(tenth.memory, 0) + (std::int64_t{16} << 20));
  }

  const Usage& all() const { return spent_.at(1); }

 private:
  std::string what_;
  pid_t pid_;
  Usage start_;
  std::vector<Usage> spent_;
};

WAY_TEST("a node holds 200 links each way, at a cost that grows linearly", "[faults][scale]",
         .feature = "scale", .rows = "shm,tcp", .paths = "first") {
  struct Link {
    Endpoint ep;
    RemoteSegment data;
  };
  using Links = std::deque<Link>;
  const std::size_t total = repeats(200);
  const Job job(way);
  Actor hub(std::nullopt);
  Actor spokes(std::nullopt);
  for (Actor* actor : {&hub, &spokes}) {
    actor->run([](Stage& stage) {
      set_limit(RLIMIT_NOFILE, RLIM_INFINITY);
      stage.kept = std::make_shared<Links>();
    });
  }
  hub.run([](Stage& stage, const NodeOptions& options) { stage.node.emplace(options); },
          job.options("hub"));
  hub.create("data", 8 * total);

  Growth growth(way.row.name + " links each way", hub);
  for (std::uint64_t number = 0; number < total; ++number) {
    const std::string name = std::to_string(number);
    spokes.run(
        [](Stage& stage, const NodeOptions& options, std::uint64_t index) {
          const Node node(options);
          stage.segments[options.name] = node.allocate("data", 8);
          const Endpoint ep = result(node.connect("hub"));
          const RemoteSegment data = result(ep.open("data"));
          result(ep.put(bytes_of(index), data.at(8 * index)));
          std::static_pointer_cast<Links>(stage.kept)->push_back({ep, data});
        },
        job.options(name), number);
    hub.open(name);
    hub.run([](Stage& stage) {
      round_trip(stage.ep, stage.remote, 8, 0);
      std::static_pointer_cast<Links>(stage.kept)->push_back({stage.ep, stage.remote});
    });
    if (number + 1 == total / 10 || number + 1 == total) growth.measure(number + 1);
  }
  growth.check_linear();

  // All of them still work.
  hub.run([](Stage& stage) {
    for (const Link& link : *std::static_pointer_cast<Links>(stage.kept)) {
      round_trip(link.ep, link.data, 8, link.ep.peer().incarnation);
    }
  });
  CHECK(spokes.run([](Stage& stage) {
    std::uint64_t index = 0;
    for (const Link& link : *std::static_pointer_cast<Links>(stage.kept)) {
      std::uint64_t found = 0;
      result(link.ep.get(room_in(found), link.data.at(8 * index)));
      ensure(found == index++, "each link wrote its own word");
    }
    return index;
  }) == total);
  spokes.kill();
}

WAY_TEST("a node holds 10,000 segments, at a cost that grows linearly", "[faults][scale]",
         .feature = "scale", .rows = "shm,tcp", .paths = "first") {
  using Remotes = std::vector<RemoteSegment>;
  const std::size_t total = repeats(10'000);
  const Job job(way);
  Actor owner(job.options("owner"));
  Actor user(job.options("user"));
  user.run([](Stage& stage) {
    stage.ep = result(stage.node->connect("owner"));
    stage.kept = std::make_shared<Remotes>();
  });

  Growth serving(way.row.name + " segments served", owner);
  Growth opening(way.row.name + " segments opened", user);
  for (const auto& [from, to] :
       {std::pair(std::size_t{0}, total / 10), std::pair(total / 10, total)}) {
    owner.run(
        [](Stage& stage, std::size_t first, std::size_t end) {
          for (std::size_t number = first; number < end; ++number) {
            const std::string name = std::to_string(number);
            stage.segments[name] = stage.node->allocate(name, 8);
          }
          result(stage.segments[std::to_string(end - 1)].publish());
        },
        from, to);
    user.run(
        [](Stage& stage, std::size_t first, std::size_t end) {
          Remotes& remotes = *std::static_pointer_cast<Remotes>(stage.kept);
          for (std::uint64_t number = first; number < end; ++number) {
            remotes.push_back(result(stage.ep.open(std::to_string(number))));
            stage.ep.put(bytes_of(number), remotes.back().at(0));
          }
          result(stage.ep.flush());
        },
        from, to);
    serving.measure(to);
    opening.measure(to);
  }
  for (const Growth* growth : {&serving, &opening}) {
    growth->check_linear();
    CHECK(growth->all().descriptors < 16);
  }
  CHECK(owner.run([](Stage& stage) {
    std::size_t right = 0;
    for (const auto& [name, segment] : stage.segments) {
      right += same(segment.bytes(), bytes_of(std::uint64_t{std::stoull(name)})) ? 1 : 0;
    }
    return right;
  }) == total);
}

WAY_TEST("a killed node leaves no shared memory, record or lock behind for good", "[faults]",
         .feature = "failure", .rows = "shm", .paths = "mapped,direct") {
  // In namespaces of their own, so that whatever is found there is theirs.
  Strings command = permitted({"unshare", "--mount", "--ipc", "sh", "-c",
                               "mount -t tmpfs tmpfs /dev/shm && echo ready && exec \"$@\"", "sh"});
  command.insert(command.end(), {"sleep", "infinity"});
  Process holder(command);
  holder.wait_for_line("ready");
  const Strings inside{"nsenter", "--target", std::to_string(holder.pid()),
                       "--mount", "--ipc",    "--wd"};
  const Job job(way);
  const auto options = [&](const std::string& name) {
    NodeOptions brief = job.options(name);
    brief.lease = scaled(500ms);
    return brief;
  };
  // The store's own few files lie at its top.
  const auto store_files = [&] {
    std::string found;
    for (std::filesystem::recursive_directory_iterator entry(job.directory.path()), end;
         entry != end; ++entry) {
      if (entry.depth() > 0 && !entry->is_directory()) found += entry->path().string() + "\n";
    }
    return found;
  };

  Actor owner(options("owner"), {.prefix = inside});
  Actor user(options("user"), {.prefix = inside});
  owner.create("data", 32 * MiB);
  user.open("owner");
  round_trip(user, 32 * MiB, 1);
  const Usage with_owner = usage_of(user.process().pid());
  owner.kill();
  if (way.path == Path::mapped) {
    // Its memory goes back to the system, although the importer still holds its handles.
    CHECK(eventually([&] {
      const Usage change = usage_of(user.process().pid()) - with_owner;
      return change.descriptors < 0 && (sanitized || change.memory < -(std::int64_t{28} << 20));
    }));
  }
  CHECK_FALSE(store_files().empty());
  user.kill();

  Strings listing = inside;
  listing.insert(listing.end(), {"sh", "-ec", "ls -A /dev/shm; tail -n +2 /proc/sysvipc/shm"});
  const Output left = run(listing);
  CHECK(left.status == 0);
  CHECK(left.out == "");

  // Whoever opens the store next clears up.
  (void)eventually([&] { return job.records().empty() && store_files().empty(); });
  CHECK(store_files() == "");
}

}  // namespace
}  // namespace farpoint::test
