// A simulated node is a real node's directory with a store client of its own, and no UCX.

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "base/system.hpp"
#include "command.hpp"
#include "membership/directory.hpp"
#include "membership/keys.hpp"

namespace farpoint::tools {
namespace {

using namespace std::chrono_literals;
using detail::Directory;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr std::size_t lookups = 10;
constexpr std::size_t drivers = 32;
constexpr std::size_t barrier_rounds = 3;
constexpr Duration step_timeout = 30s;
constexpr Duration default_lease = 10s;

struct Totals {
  std::atomic<std::uint64_t> writes = 0;
  std::atomic<std::uint64_t> reads = 0;
  /// Renewals are counted separately, because their number grows with the length of the run. The
  /// listing of requests that comes with each is not counted again.
  std::atomic<std::uint64_t> renewals = 0;
  std::atomic<std::uint64_t> bytes_written = 0;
  std::atomic<std::uint64_t> records_read = 0;
  std::atomic<std::uint64_t> bytes_read = 0;

  void count(std::span<const Store::Entry> entries) {
    records_read += entries.size();
    for (const Store::Entry& entry : entries) bytes_read += entry.value.size();
  }
};

class CountingFeed final : public Store::Feed {
 public:
  CountingFeed(std::unique_ptr<Feed> feed, Totals& totals)
      : feed_(std::move(feed)), totals_(totals) {}

  Store::Changes next(Deadline deadline, std::stop_token stop) override {
    ++totals_.reads;
    Store::Changes changes = feed_->next(deadline, std::move(stop));
    totals_.count(changes.written);
    return changes;
  }

 private:
  std::unique_ptr<Feed> feed_;
  Totals& totals_;
};

class CountingStore final : public Store {
 public:
  CountingStore(const std::string& url, std::shared_ptr<Totals> totals)
      : store_(open_store(url, {.timeout = step_timeout})), totals_(std::move(totals)) {}

  Lease grant(Duration ttl) override { return write().grant(ttl); }
  bool renew(Lease lease) override {
    ++totals_->renewals;
    return store_->renew(lease);
  }
  void revoke(Lease lease) override { write().revoke(lease); }
  std::optional<Revision> put_if_absent(std::string_view key, std::string_view value,
                                        Lease lease) override {
    return write(value).put_if_absent(key, value, lease);
  }
  std::optional<Revision> replace(std::string_view key, std::string_view value, Lease lease,
                                  Revision expected) override {
    return write(value).replace(key, value, lease, expected);
  }
  bool erase(std::string_view key, Revision expected) override {
    return write().erase(key, expected);
  }
  std::optional<Entry> get(std::string_view key) override {
    auto entry = read().get(key);
    if (entry) totals_->count({&*entry, 1});
    return entry;
  }
  Listing list(std::string_view prefix) override {
    if (prefix.starts_with(detail::keys::all_requests)) return store_->list(prefix);
    Listing listing = read().list(prefix);
    totals_->count(listing.entries);
    return listing;
  }
  std::unique_ptr<Feed> follow(std::string_view prefix) override {
    return std::make_unique<CountingFeed>(store_->follow(prefix), *totals_);
  }
  bool wait(std::string_view prefix, Revision since, Deadline deadline,
            std::stop_token stop) override {
    return read().wait(prefix, since, deadline, std::move(stop));
  }
  std::string url() const override { return store_->url(); }

 private:
  Store& write(std::string_view value = {}) {
    ++totals_->writes;
    totals_->bytes_written += value.size();
    return *store_;
  }
  Store& read() {
    ++totals_->reads;
    return *store_;
  }

  std::shared_ptr<Store> store_;
  std::shared_ptr<Totals> totals_;
};

/// A node with two rails, whose worker addresses have 300 bytes each.
detail::NodeInfo simulated_node(std::string name) {
  detail::NodeInfo info;
  info.peer = detail::describe_process(std::move(name), random_id(), "");
  info.place = detail::current_place();
  info.matrix["cpu:0"] = {.preferred = {"mlx5_0"}, .others = {"eth0"}};
  const std::string address(300, 'a');
  info.rails = {{.id = 0,
                 .transport = "rc",
                 .device = "mlx5_0",
                 .address = address,
                 .listener_host = "",
                 .listener_port = 0}};
  info.addresses = {{"127.0.0.1", 7400, "lo"}};
  return info;
}

void look_up(Directory& directory, const std::string& name) {
  const auto found = std::make_shared<std::promise<bool>>();
  const Directory::Ticket ticket = directory.find_node(
      name, [found, first = true](const auto& info, const Directory::Failure& failure) mutable {
        if (!std::exchange(first, false)) return;
        failure ? found->set_exception(std::make_exception_ptr(*failure))
                : found->set_value(info.has_value());
      });
  const bool present = found->get_future().get();
  directory.forget(ticket);
  if (!present) throw make_error(errc::not_found, "the record of {} is missing", name);
}

/// Runs `step` for all nodes, and returns the time in seconds.
double time_all(std::size_t nodes, const std::function<void(std::size_t)>& step) {
  const Deadline start = Clock::now();
  std::vector<std::future<void>> threads;
  for (std::size_t first = 0; first < drivers; ++first) {
    threads.push_back(std::async(std::launch::async, [&, first] {
      for (std::size_t node = first; node < nodes; node += drivers) step(node);
    }));
  }
  for (auto& thread : threads) thread.get();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Simulated nodes, and what they have asked of the store together.
struct Job {
  explicit Job(std::size_t count) : nodes(count) {}

  std::string name(std::size_t node) const { return fmt::format("{:x}-{}", id, node); }

  double join(const std::string& url) {
    return time_all(nodes.size(), [&](std::size_t i) {
      nodes[i] = std::make_unique<Directory>(
          std::make_shared<CountingStore>(url, totals), simulated_node(name(i)),
          Directory::Options{.lease = default_lease, .timeout = step_timeout});
    });
  }

  double leave() {
    return time_all(nodes.size(), [&](std::size_t i) { nodes[i].reset(); });
  }

  void pass_barrier() {
    std::vector<std::future<Directory::Failure>> results;
    for (const auto& node : nodes) {
      const auto result = std::make_shared<std::promise<Directory::Failure>>();
      results.push_back(result->get_future());
      node->barrier(name(0), nodes.size(), step_timeout,
                    [result](const Directory::Failure& failure) { result->set_value(failure); });
    }
    for (auto& result : results) {
      if (const Directory::Failure failure = result.get()) throw Error(*failure);
    }
  }

  const std::uint64_t id = random_id();
  const std::shared_ptr<Totals> totals = std::make_shared<Totals>();
  std::vector<std::unique_ptr<Directory>> nodes;
};

void run_job(const std::string& url, std::size_t count) {
  Job job(count);
  const auto& totals = job.totals;
  const double join = job.join(url);
  const std::uint64_t record_size = totals->bytes_written / count;
  const double find = time_all(count, [&](std::size_t i) {
    for (std::size_t step = 1; step <= lookups; ++step)
      look_up(*job.nodes[i], job.name((i + step) % count));
  });
  const double leave = job.leave();

  const auto each = [count](std::uint64_t total) {
    return static_cast<double>(total) / static_cast<double>(count);
  };
  print("{} nodes: join {:.3f} s, look up {:.3f} s, leave {:.3f} s\n", count, join, find, leave);
  print("  per node: {:.2f} writes, {:.2f} reads; {:.2f} renewals; a record of {} bytes\n",
        each(totals->writes), each(totals->reads), each(totals->renewals), record_size);
}

void run_barriers(const std::string& url, std::size_t count) {
  Job job(count);
  job.join(url);
  const Totals& totals = *job.totals;
  const std::uint64_t calls_to_join = totals.writes + totals.reads;
  const Deadline start = Clock::now();
  for (std::size_t round = 0; round < barrier_rounds; ++round) job.pass_barrier();
  const std::chrono::duration<double> time = (Clock::now() - start) / barrier_rounds;
  const auto each = [count](std::uint64_t total) {
    return static_cast<double>(total) / static_cast<double>(count * barrier_rounds);
  };
  print(
      "a barrier of {}: {:.3f} s a round; per member {:.1f} calls, reading {:.1f} records and "
      "{:.0f} bytes\n",
      count, time.count(), each(totals.writes + totals.reads - calls_to_join),
      each(totals.records_read), each(totals.bytes_read));
  job.leave();
}

void run_wakes(const std::string& url, std::size_t count) {
  const auto publisher = open_store(url);
  const auto waiter = open_store(url);
  const Store::Lease lease = publisher->grant(1min);
  const std::string top = fmt::format("wakes/{:x}/", random_id());
  std::vector<Milliseconds> times;
  for (std::size_t i = 0; i < count; ++i) {
    const std::string key = fmt::format("{}{}/", top, i);
    auto woken = std::async(std::launch::async, [&, since = waiter->list(key).revision] {
      if (waiter->wait(key, since, deadline_after(step_timeout), {})) return Clock::now();
      throw Error(errc::timed_out, "a waiter did not wake");
    });
    publisher->renew(lease);
    // A waiter that is not yet in place after this only makes the figure worse.
    std::this_thread::sleep_for(10ms);
    const Deadline start = Clock::now();
    publisher->put_if_absent(key, std::string(1000, 'x'), lease);
    times.emplace_back(woken.get() - start);
  }
  publisher->revoke(lease);
  std::ranges::sort(times);
  print("{} wakes, from the start of the write: median {:.2f} ms, 90% within {:.2f} ms\n", count,
        times[count / 2].count(), times[count * 9 / 10].count());
}

struct Arguments {
  std::string url = "mem://bench";
  std::uint64_t nodes = 100;
  std::uint64_t barrier = 0;
  std::uint64_t wakes = 0;
};

void bench(const Arguments& arguments) {
  if (arguments.nodes > 10'000 || (arguments.nodes > 0 && arguments.nodes <= lookups)) {
    throw Error(errc::invalid_argument, "--nodes must be 0, or from 11 to 10000");
  }
  if (arguments.barrier > 10'000) throw Error(errc::invalid_argument, "--barrier is at most 10000");
  if (arguments.nodes > 0) run_job(arguments.url, arguments.nodes);
  if (arguments.barrier > 0) run_barriers(arguments.url, arguments.barrier);
  if (arguments.wakes > 0) run_wakes(arguments.url, arguments.wakes);
}

}  // namespace
}  // namespace farpoint::tools

int main(int argc, char** argv) {
  using namespace farpoint::tools;
  Arguments arguments;
  const Command program{
      .name = "rendezvous",
      .summary = "Simulated nodes join a store, look up 10 others each, and leave.",
      .example = "rendezvous --rendezvous etcd://localhost:2379/bench --nodes 1000 --wakes 200",
      .options = {{"--rendezvous", "URL", "The store (default: mem://bench)", into(arguments.url)},
                  {"--nodes", "N", "How many (default: 100)", into(arguments.nodes, parse_count)},
                  {"--barrier", "N", "Also time three rounds of a barrier of N other nodes",
                   into(arguments.barrier, parse_count)},
                  {"--wakes", "N", "Also time N writes, each until its waiter wakes",
                   into(arguments.wakes, parse_count)}},
      .run = [&] { bench(arguments); },
  };
  return run_program(program, {}, argc, argv);
}
