#include "faults/mischief.hpp"

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <random>

namespace farpoint::test {
namespace {

void cancel_a_put(const Node& node, const NodeOptions& /*options*/, const std::string& /*file*/) {
  const Endpoint ep = result(node.connect(bystander_name));
  const RemoteSegment data = result(ep.open("data"));
  const Pages source(data.size() / 2);
  Request<> first = ep.put(source.bytes(), data.at(data.size() / 2), {.notify = "first"});
  Request<> second = ep.put(source.bytes(), data.at(data.size() / 2), {.notify = "second"});
  first.cancel();
  std::ignore = outcome(first);
  ensure(outcome(second) == ok && outcome(ep.flush()) == ok, "a cancel harms no other put");
}

void flood_the_deaf(const Node& node, const NodeOptions& /*options*/, const std::string& /*file*/) {
  const Endpoint ep = result(node.connect(deaf_name));
  const std::string filler(limits::notification_size, 'x');
  while (outcome(ep.notify(filler, {.timeout = scaled(500ms)})) == ok) {
  }
  std::vector<Request<>> requests(repeats(40'000));
  for (Request<>& request : requests) request = ep.notify("unread", {.timeout = 200ms});
  for (Request<>& request : requests)
    ensure(outcome(request) == errc::timed_out, "a notification that finds no room times out");
}

void shuffle_tags(const Node& node, const NodeOptions& /*options*/, const std::string& /*file*/) {
  const Endpoint ep = result(node.connect(node.self().name));
  std::vector<std::uint64_t> tags(repeats(20'000));
  std::iota(tags.begin(), tags.end(), 0);
  std::vector<Request<Message>> receives;
  for (const std::uint64_t tag : tags) receives.push_back(node.recv(tag, {}));
  std::ranges::shuffle(tags, std::mt19937(tags.size()));
  for (const std::uint64_t tag : std::span(tags).first(tags.size() / 2)) ep.send(tag, {});
  for (const std::uint64_t tag : std::span(tags).last(tags.size() / 2)) receives[tag] = {};
  for (const std::uint64_t tag : std::span(tags).first(tags.size() / 2))
    ensure(result(receives[tag]).tag == tag, "a message finds its receive");
}

/// The children are killed with the member's process group.
void start_children(const Node& node, const NodeOptions& /*options*/, const std::string& /*file*/) {
  // NOLINTNEXTLINE(cert-env33-c,bugprone-command-processor): the call under test
  ensure(std::system("sleep 5 &") == 0, "a program starts");
  // A sanitizer's allocator can be locked for ever in the child of a process that has threads.
  if (sanitized) return;
  const pid_t child = fork();
  if (child == 0) {
    const bool refused =
        error_of([&] { std::ignore = node.connect(bystander_name); }) == errc::invalid_argument;
    if (fork() == 0) sleep(5);
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  ensure(waitpid(child, &status, 0) == child && status == 0, "a child cannot use the node");
}

void shorten_a_file(const Node& node, const NodeOptions& /*options*/, const std::string& file) {
  write_file(file, std::string(MiB, 'x'));
  const Segment segment = node.expose_file("file", file);
  const Endpoint ep = result(node.connect(node.self().name));
  const RemoteSegment remote = result(ep.open("file"));
  std::filesystem::resize_file(file, 0);
  Bytes block(MiB);
  ensure(outcome(ep.get(block, remote.at(0))) == errc::out_of_bounds &&
             outcome(ep.put(block, remote.at(0))) == errc::out_of_bounds,
         "an access to a shortened file fails");
}

void run_out_of_threads(const Node& node, const NodeOptions& /*options*/,
                        const std::string& /*file*/) {
  if (sanitized) return;  // It needs threads of its own.
  pthread_attr_t usual;
  pthread_attr_t impossible;
  pthread_getattr_default_np(&usual);
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, std::size_t{1} << 60U);
  pthread_setattr_default_np(&impossible);
  const std::error_code code = outcome(node.connect("absent", {.timeout = 400ms}));
  pthread_setattr_default_np(&usual);
  pthread_attr_destroy(&usual);
  pthread_attr_destroy(&impossible);
  ensure(code == errc::resource_limit || code == errc::not_found || code == errc::timed_out,
         "a connect without threads fails");
}

void share_one_cpu(const Node& /*node*/, const NodeOptions& /*options*/,
                   const std::string& /*file*/) {
  const auto pin_all = [](const cpu_set_t& cpus) {
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task"))
      sched_setaffinity(std::stoi(task.path().filename()), sizeof cpus, &cpus);
  };
  cpu_set_t all{};
  cpu_set_t one{};
  sched_getaffinity(0, sizeof all, &all);
  CPU_SET(sched_getcpu(), &one);
  pin_all(one);
  std::this_thread::sleep_for(300ms);
  pin_all(all);
}

void leave_many_records(const Node& /*node*/, const NodeOptions& options,
                        const std::string& /*file*/) {
  NodeOptions visiting = options;
  visiting.name = "visitor-" + options.metadata;
  std::vector<Segment> segments;
  const Node visitor(visiting);
  for (std::size_t i = 0; i < repeats(500); ++i)
    segments.push_back(visitor.allocate(std::to_string(i), 8));
}

void interrupt_a_tool(const Node& /*node*/, const NodeOptions& options,
                      const std::string& /*file*/) {
  Process tool({build_path("tools/farpoint"), "stat", "absent"},
               {.env = {"FARPOINT_RENDEZVOUS=" + options.rendezvous, "FARPOINT_DEVICES=lo"}});
  std::this_thread::sleep_for(200ms);
  tool.signal(SIGINT);
  tool.wait();
}

}  // namespace

std::span<const Mischief> all_mischief() {
  static constexpr std::array<Mischief, 9> all{{{"cancels", cancel_a_put},
                                                {"floods", flood_the_deaf},
                                                {"shuffles", shuffle_tags},
                                                {"children", start_children},
                                                {"shortened files", shorten_a_file},
                                                {"thread shortages", run_out_of_threads},
                                                {"shared CPUs", share_one_cpu},
                                                {"departures", leave_many_records},
                                                {"interrupted tools", interrupt_a_tool}}};
  return all;
}

}  // namespace farpoint::test
