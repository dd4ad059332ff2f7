// What many links and segments cost, and what a kill leaves behind.

#include <cstdio>
#include <filesystem>

#include "faults/faults.hpp"

namespace farpoint::test {
namespace {

/// Compares the resources that a process uses for the first tenth of a load with those for all.
class Growth {
 public:
  Growth(std::string what, NodeProcess& process)
      : what_(std::move(what)), pid_(process.process().pid()), start_(usage_of(pid_)) {}

  void measure(std::size_t count) {
    const Usage spent = usage_of(pid_) - start_;
    std::printf("%s, %zu: %s\n", what_.c_str(), count, describe(spent).c_str());
    spent_.push_back(spent);
  }

  /// Ten times as many may cost ten times as much; quadratic growth would make it a hundred.
  /// The margins are for pools that grow in steps, and for a noisy clock.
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

VARIANT_TEST("a node holds 200 links each way, at a cost that grows linearly", "[faults][scale]",
             .feature = "scale", .rows = "shm,tcp", .paths = "first") {
  struct Link {
    Endpoint ep;
    RemoteSegment data;
  };
  using Links = std::deque<Link>;
  allow(5min);
  const std::size_t total = repeats(200);
  const Job job(variant);
  NodeProcess hub(std::nullopt);
  NodeProcess spokes(std::nullopt);
  for (NodeProcess* process : {&hub, &spokes}) {
    process->run([](ProcessState& state) {
      set_limit(RLIMIT_NOFILE, RLIM_INFINITY);
      state.kept = std::make_shared<Links>();
    });
  }
  hub.run([](ProcessState& state, const NodeOptions& options) { state.node.emplace(options); },
          job.options("hub"));
  hub.create("data", 8 * total);

  Growth growth(variant.row.name + " links each way", hub);
  for (std::uint64_t number = 0; number < total; ++number) {
    const std::string name = std::to_string(number);
    spokes.run(
        [](ProcessState& state, const NodeOptions& options, std::uint64_t index) {
          const Node node(options);
          state.segments[options.name] = node.allocate("data", 8);
          const Endpoint ep = result(node.connect("hub"));
          const RemoteSegment data = result(ep.open("data"));
          result(ep.put(bytes_of(index), data.at(8 * index)));
          std::static_pointer_cast<Links>(state.kept)->push_back({ep, data});
        },
        job.options(name), number);
    hub.open(name);
    hub.run([](ProcessState& state) {
      round_trip(state.ep, state.remote, 8, 0);
      std::static_pointer_cast<Links>(state.kept)->push_back({state.ep, state.remote});
    });
    if (number + 1 == total / 10 || number + 1 == total) growth.measure(number + 1);
  }
  growth.check_linear();

  // All of them still work.
  hub.run([](ProcessState& state) {
    for (const Link& link : *std::static_pointer_cast<Links>(state.kept)) {
      round_trip(link.ep, link.data, 8, link.ep.peer().incarnation);
    }
  });
  CHECK(spokes.run([](ProcessState& state) {
    std::uint64_t index = 0;
    for (const Link& link : *std::static_pointer_cast<Links>(state.kept)) {
      std::uint64_t found = 0;
      result(link.ep.get(writable_bytes_of(found), link.data.at(8 * index)));
      ensure(found == index++, "each link wrote its own word");
    }
    return index;
  }) == total);
  spokes.kill();
}

VARIANT_TEST("a node holds 10,000 segments, at a cost that grows linearly", "[faults][scale]",
             .feature = "scale", .rows = "shm,tcp", .paths = "first") {
  using Remotes = std::vector<RemoteSegment>;
  allow(5min);
  const std::size_t total = repeats(10'000);
  const Job job(variant);
  NodeProcess owner(job.options("owner"));
  NodeProcess user(job.options("user"));
  user.run([](ProcessState& state) {
    state.ep = result(state.node->connect("owner"));
    state.kept = std::make_shared<Remotes>();
  });

  Growth serving(variant.row.name + " segments served", owner);
  Growth opening(variant.row.name + " segments opened", user);
  for (const auto& [from, to] :
       {std::pair(std::size_t{0}, total / 10), std::pair(total / 10, total)}) {
    owner.run(
        [](ProcessState& state, std::size_t first, std::size_t end) {
          for (std::size_t number = first; number < end; ++number) {
            const std::string name = std::to_string(number);
            state.segments[name] = state.node->allocate(name, 8);
          }
          result(state.segments[std::to_string(end - 1)].publish());
        },
        from, to);
    user.run(
        [](ProcessState& state, std::size_t first, std::size_t end) {
          Remotes& remotes = *std::static_pointer_cast<Remotes>(state.kept);
          for (std::uint64_t number = first; number < end; ++number) {
            remotes.push_back(result(state.ep.open(std::to_string(number))));
            state.ep.put(bytes_of(number), remotes.back().at(0));
          }
          result(state.ep.flush());
        },
        from, to);
    serving.measure(to);
    opening.measure(to);
  }
  for (const Growth* growth : {&serving, &opening}) {
    growth->check_linear();
    CHECK(growth->all().descriptors < 16);
  }
  CHECK(owner.run([](ProcessState& state) {
    std::size_t right = 0;
    for (const auto& [name, segment] : state.segments) {
      right += same(segment.bytes(), bytes_of(std::uint64_t{std::stoull(name)})) ? 1 : 0;
    }
    return right;
  }) == total);
}

VARIANT_TEST("a killed node leaves no shared memory, record or lock behind for good", "[faults]",
             .feature = "failure", .rows = "shm", .paths = "mapped,direct") {
  // The nodes get private mount and IPC namespaces, so any shared memory found there is theirs.
  Strings command = permitted({"unshare", "--mount", "--ipc", "sh", "-c",
                               "mount -t tmpfs tmpfs /dev/shm && echo ready && exec \"$@\"", "sh"});
  command.insert(command.end(), {"sleep", "infinity"});
  Process holder(command);
  holder.wait_for_line("ready");
  const Strings inside{"nsenter", "--target", std::to_string(holder.pid()),
                       "--mount", "--ipc",    "--wd"};
  const Job job(variant);
  const auto options = [&](const std::string& name) {
    NodeOptions brief = job.options(name);
    brief.lease = scaled(500ms);
    return brief;
  };
  // Lists the files below the store's top directory, which holds only the store's own files.
  const auto store_files = [&] {
    std::string found;
    for (std::filesystem::recursive_directory_iterator entry(job.directory.path()), end;
         entry != end; ++entry) {
      if (entry.depth() > 0 && !entry->is_directory()) found += entry->path().string() + "\n";
    }
    return found;
  };

  NodeProcess owner(options("owner"), {.prefix = inside});
  NodeProcess user(options("user"), {.prefix = inside});
  owner.create("data", 32 * MiB);
  user.open("owner");
  round_trip(user, 32 * MiB, 1);
  const Usage with_owner = usage_of(user.process().pid());
  owner.kill();
  if (variant.path == Path::mapped) {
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

  // The next process that opens the store removes the expired files.
  (void)eventually([&] { return job.records().empty() && store_files().empty(); });
  CHECK(store_files() == "");
}

}  // namespace
}  // namespace farpoint::test
