// Four processes work on each other's segments at random, while they are killed, stopped and
// restarted, and commit the mischief of mischief.cpp. Their latency to a bystander must stay
// short meanwhile. A model of what each segment must hold is kept in a shared file, which outlives
// them.
//
// FARPOINT_TEST_CHAOS_SECONDS sets the length. FARPOINT_TEST_CHAOS_SEED fixes each thread's
// choices, though not their timing.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <random>

#include "faults/mischief.hpp"

namespace farpoint::test {
namespace {

using Count = std::atomic<std::uint64_t>;

constexpr std::size_t members = 4;
constexpr std::size_t max_incarnations = 1U << 16U;
constexpr Duration timeout = 300ms;
constexpr Duration grace = 1500ms;
// Long enough to show an operation that ends only when its peer resumes.
constexpr Duration long_stop = 2500ms;
// This is far above a get's time on a busy machine, and far below that of a node that is frozen.
constexpr Duration longest_get = 1500ms;

// Each writer has a share of each segment: a counter, and then its slots.
constexpr std::array<std::size_t, 5> slot_sizes{8, 256, 4099, 64 * KiB + 8, 600 * KiB};
constexpr std::size_t share_size = MiB;

std::size_t slot_offset(std::size_t writer, std::size_t slot) {
  std::size_t offset = writer * share_size + 8;
  for (std::size_t i = 0; i < slot; ++i) offset += slot_sizes.at(i);
  return offset;
}

/// A slot must hold the pattern of its last write if that was acknowledged. If not, it may hold
/// anything.
struct Slot {
  Count tried;
  Count acknowledged;

  bool known() const { return tried == acknowledged; }
  bool matches(std::span<const std::byte> bytes) const {
    return tried == 0 ? same(bytes, Bytes(bytes.size())) : has_pattern(bytes, tried);
  }
};

/// What one writer, through all its restarts, has done to one incarnation of an owner.
struct Share {
  std::array<Slot, slot_sizes.size()> slots;
  Count counter_least;
  Count counter_most;
  Count notifications_tried;
  Count notifications_acknowledged;
};

struct Model {
  Count writes, reads, atomics, notifications, failures, connections, disconnects, audited;
  Count bystander_gets, slowest_get_us;
  std::array<Count, 16> mischief;
  /// A member's count is odd while it is stopped. Its operations may overrun their deadlines then.
  std::array<Count, members> stops;
  std::array<std::array<Share, members>, max_incarnations> incarnations;
};

std::shared_ptr<Model> map_model(const std::string& path) {
  const Fd file = checked_fd(open(path.c_str(), O_RDWR | O_CLOEXEC), path);
  void* const start =
      mmap(nullptr, sizeof(Model), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) throw system_error("mmap");
  return {static_cast<Model*>(start), [](Model* model) { munmap(model, sizeof(Model)); }};
}

/// Runs one member's random operations on another member's segment.
class Writer {
 public:
  Writer(Node node, Model& model, std::size_t self, std::size_t owner, std::uint64_t seed)
      : node_(std::move(node)),
        model_(model),
        self_(self),
        owner_(std::to_string(owner)),
        random_(seed) {}

  void step() {
    const Error error = thrown([&] { share_ == nullptr ? connect() : operate(); });
    if (error.code()) {
      const bool expected = is_link_failure(error.code()) || error.code() == errc::cancelled ||
                            (share_ == nullptr && (error.code() == errc::not_found ||
                                                   error.code() == errc::resource_limit));
      if (!expected) throw Error(error);
      share_ = nullptr;
      ++model_.failures;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(random_() % 1500));
  }

 private:
  template <class T>
  T in_time(Request<T> request) {
    const Count& stops = model_.stops.at(self_);
    for (std::uint64_t seen = stops; !request.wait_for(scaled(timeout + grace)); seen = stops) {
      ensure(seen % 2 == 1 || seen != stops, "no operation outlives its deadline");
    }
    return request.wait();
  }

  void connect() {
    ep_ = in_time(node_.connect(owner_, options_));
    data_ = in_time(ep_.open("data", options_));
    share_ = &model_.incarnations.at(std::stoull(ep_.peer().metadata)).at(self_);
    ++model_.connections;
  }

  void operate() {
    const std::uint64_t choice = random_() % 2000;
    const std::size_t slot = random_() % slot_sizes.size();
    if (choice == 0) {
      ++model_.disconnects;
      in_time(node_.disconnect(owner_, options_));
    } else if (choice < 400) {
      add();
    } else if (choice < 1200 && share_->slots.at(slot).known()) {
      read(slot);
    } else {
      write(slot, choice % 2 == 0 ? slot_sizes.at(slot) : 1000, choice % 3 == 0);
    }
  }

  void add() {
    const std::uint64_t most = share_->counter_most++;
    const std::uint64_t earlier =
        in_time(ep_.fetch_add(data_.at(self_ * share_size), std::uint64_t{1}, options_));
    ensure(earlier >= share_->counter_least, "no acknowledged atomic is lost");
    ensure(earlier <= most, "no atomic happens twice or late");
    share_->counter_least = earlier + 1;
    share_->counter_most = earlier + 1;
    ++model_.atomics;
  }

  void read(std::size_t slot) {
    const auto bytes = std::span(buffer_).first(slot_sizes.at(slot));
    in_time(ep_.get(bytes, data_.at(slot_offset(self_, slot)), {.timeout = options_.timeout}));
    ensure(share_->slots.at(slot).matches(bytes), "a get finds the last acknowledged write");
    ++model_.reads;
  }

  void write(std::size_t slot, std::size_t block, bool notifies) {
    const auto bytes = std::span(buffer_).first(slot_sizes.at(slot));
    const std::uint64_t version = ++share_->slots.at(slot).tried;
    fill_pattern(bytes, version);
    Batch batch;
    for (std::size_t end = bytes.size(), size = 0; end > 0; end -= size) {
      size = std::min(block, end);
      batch.add(bytes.subspan(end - size, size), data_.at(slot_offset(self_, slot) + end - size));
    }
    TransferOptions options{.timeout = options_.timeout};
    const std::string notification = notifies ? std::to_string(++share_->notifications_tried) : "";
    if (notifies) options.notify = notification;
    in_time(ep_.put(batch, options));
    in_time(ep_.flush(options_));
    share_->slots.at(slot).acknowledged = version;
    share_->notifications_acknowledged += notifies ? 1 : 0;
    ++model_.writes;
  }

  Bytes buffer_ = Bytes(slot_sizes.back());
  Node node_;
  Model& model_;
  std::size_t self_;
  std::string owner_;
  std::mt19937_64 random_;
  OperationOptions options_{.timeout = scaled(timeout)};
  Endpoint ep_;
  RemoteSegment data_;
  Share* share_ = nullptr;  // Null until connected.
};

using ReceivedCounts = std::array<Count, members>;

void listen(const Node& node, Model& model, ReceivedCounts& received, const std::stop_token& stop) {
  std::array<std::uint64_t, members> last{};
  while (!stop.stop_requested()) {
    Request<Notification> next = node.next_notification();
    if (!next.wait_for(50ms)) continue;
    const Notification notification = next.wait();
    const std::size_t writer = std::stoull(notification.sender);
    const std::uint64_t number = std::stoull(notification.payload);
    ensure(number > std::exchange(last.at(writer), number), "notifications come once, in order");
    ++received.at(writer);
    ++model.notifications;
  }
}

void audit(const Segment& segment, Model& model, std::size_t incarnation,
           const ReceivedCounts& received) {
  for (std::size_t writer = 0; writer < members; ++writer) {
    const Share& share = model.incarnations.at(incarnation).at(writer);
    ensure(eventually([&] { return received.at(writer) >= share.notifications_acknowledged; }),
           "no acknowledged notification is lost");
    auto& word = *reinterpret_cast<std::uint64_t*>(&segment.bytes()[writer * share_size]);
    const std::uint64_t counter = std::atomic_ref(word).load();
    ensure(share.counter_least <= counter && counter <= share.counter_most, "the counter is right");
    for (std::size_t slot = 0; slot < slot_sizes.size(); ++slot) {
      if (!share.slots.at(slot).known()) continue;
      const auto bytes = segment.bytes().subspan(slot_offset(writer, slot), slot_sizes.at(slot));
      ensure(share.slots.at(slot).matches(bytes), "no acknowledged write is lost");
      model.audited += share.slots.at(slot).tried > 0 ? 1 : 0;
    }
  }
}

/// Times a member's gets from the bystander, except while that member is stopped.
void time_gets(const Node& node, Model& model, std::size_t member, const std::stop_token& stop) {
  const Endpoint ep = result(node.connect(bystander_name));
  const RemoteSegment data = result(ep.open("data"));
  for (std::uint64_t word = 0; !stop.stop_requested(); std::this_thread::sleep_for(5ms)) {
    const std::uint64_t stops = model.stops.at(member);
    const Deadline began = Clock::now();
    result(ep.get(writable_bytes_of(word), data.at(0)));
    const Duration took = Clock::now() - began;
    if (stops % 2 == 1 || stops != model.stops.at(member)) continue;
    ensure(took < scaled(longest_get), "a bystander does not wait for the troubles of others");
    ++model.bystander_gets;
    model.slowest_get_us = std::max<std::uint64_t>(model.slowest_get_us, took / 1us);
  }
}

TEST_ROLE("faults.bystander") {
  const auto options = [&](const char* name) {
    return NodeOptions{
        .name = name, .rendezvous = args.at(0), .transports = "tcp", .devices = "lo"};
  };
  const Node bystander(options(bystander_name));
  const Node deaf(options(deaf_name));
  const Segment segment = bystander.allocate("data", 16 * MiB);
  const Background reader(1, [&](std::size_t, const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (auto next = bystander.next_notification(); next.wait_for(50ms)) next.wait();
    }
  });
  parent.send("ready");
  parent.wait_closed();
}

// Members 0 and 1 are reached by mapping, 2 through shared-memory rings, and 3 over tcp.
TEST_ROLE("faults.chaos") {
  const auto model = map_model(args.at(1));
  const std::size_t self = std::stoull(args.at(2));
  const std::size_t incarnation = std::stoull(args.at(3));
  const std::uint64_t seed = std::stoull(args.at(4));
  const Pages pages(members * share_size);
  const NodeOptions options{.name = args.at(2),
                            .rendezvous = args.at(0),
                            .transports = self == 3 ? "tcp" : "shm,tcp",
                            .devices = "lo",
                            .timeout = scaled(30s),
                            .metadata = args.at(3)};
  const Node node(options);
  const Segment segment =
      self == 2 ? node.expose("data", pages.bytes()) : node.allocate("data", members * share_size);
  ReceivedCounts received{};
  const Background listener(
      1, [&](std::size_t, const std::stop_token& stop) { listen(node, *model, received, stop); });
  {
    const Background writers(members - 1, [&](std::size_t thread, const std::stop_token& stop) {
      const std::size_t owner = (self + 1 + thread) % members;
      Writer writer(node, *model, self, owner,
                    (seed * max_incarnations + incarnation) * members + owner);
      while (!stop.stop_requested()) writer.step();
    });
    const Background timer(
        1, [&](std::size_t, const std::stop_token& stop) { time_gets(node, *model, self, stop); });
    for (std::string order; (order = parent.receive(Duration::max())) != "stop writing";) {
      const std::size_t index = std::stoull(order);
      all_mischief()[index].commit(node, options, args.at(1) + '-' + args.at(2));
      ++model->mischief.at(index);
    }
  }
  parent.send("stopped writing");
  parent.expect("audit");
  std::ignore = node.probe(0);  // Shows a thread sanitizer that the node's own writes came before.
  audit(segment, *model, incarnation, received);
  parent.send("audited");
  parent.wait_closed();
}

TEST_CASE("under random kills, stops and restarts nothing acknowledged is lost and nothing hangs",
          "[faults][chaos][threads]") {
  const std::chrono::seconds length(env_number("FARPOINT_TEST_CHAOS_SECONDS", 20));
  const std::uint64_t seed = env_number("FARPOINT_TEST_CHAOS_SEED", 1);
  CAPTURE(seed);
  allow(length + 90s);
  const TempDir store;
  const TempDir files;
  write_file(files / "model", "");
  std::filesystem::resize_file(files / "model", sizeof(Model));
  const auto model = map_model(files / "model");

  Peer bystander("faults.bystander", {.args = {store.url()}});
  bystander.expect("ready");
  std::array<std::unique_ptr<Peer>, members> peers;
  std::unique_ptr<Peer> last_killed;  // Its children live until the next kill.
  std::array<Deadline, members> resume_at{};
  std::size_t incarnations = 0;
  std::size_t stops = 0;
  const auto start = [&](std::size_t member) {
    peers.at(member) = std::make_unique<Peer>(
        "faults.chaos",
        PeerOptions{.args = {store.url(), files / "model", std::to_string(member),
                             std::to_string(incarnations++), std::to_string(seed)}});
  };
  const auto stopped = [&](std::size_t member) { return model->stops.at(member) % 2 == 1; };
  const auto resume = [&](std::size_t member) {
    if (!stopped(member)) return;
    peers.at(member)->resume();
    ++model->stops.at(member);
  };
  for (std::size_t member = 0; member < members; ++member) start(member);

  std::mt19937_64 random(seed);
  // Member 0 is never killed, so it commits each kind once for certain.
  for (std::size_t i = 0; i < all_mischief().size(); ++i) peers[0]->send(std::to_string(i));
  for (const Deadline end = Clock::now() + length;
       Clock::now() < end && incarnations < max_incarnations;) {
    std::this_thread::sleep_for(scaled(std::chrono::milliseconds(50 + random() % 300)));
    for (std::size_t member = 0; member < members; ++member) {
      CAPTURE(member);
      REQUIRE(peers.at(member)->running());
      if (Clock::now() >= resume_at.at(member)) resume(member);
    }
    if (random() % 4 == 0)
      peers.at(random() % members)->send(std::to_string(random() % all_mischief().size()));
    const std::size_t victim = random() % members;
    const std::uint64_t fault = random() % 16;
    const Duration pause = fault == 15 ? long_stop : std::chrono::milliseconds(random() % 600);
    // Member 0 survives to the end.
    if (fault < 8 && victim != 0) {
      ::kill(peers.at(victim)->pid(), SIGKILL);
      siginfo_t death{};
      waitid(P_PID, peers.at(victim)->pid(), &death, WEXITED | WNOWAIT);
      resume(victim);
      if (last_killed) last_killed->kill();
      last_killed = std::move(peers.at(victim));
      start(victim);
    } else if (fault >= 8 && !stopped(victim)) {
      ++model->stops.at(victim);
      peers.at(victim)->stop();
      resume_at.at(victim) = Clock::now() + pause;
      ++stops;
    }
  }

  for (std::size_t member = 0; member < members; ++member) resume(member);
  if (last_killed) last_killed->kill();
  for (auto& peer : peers) peer->send("stop writing");
  for (auto& peer : peers) peer->expect("stopped writing", 60s);
  for (auto& peer : peers) peer->send("audit");
  for (auto& peer : peers) peer->expect("audited");
  for (auto& peer : peers) peer->finish();
  bystander.finish();

  std::vector<std::pair<const char*, std::uint64_t>> counts{
      {"kills", incarnations - members},
      {"stops", stops},
      {"connections", model->connections},
      {"acknowledged writes", model->writes},
      {"checked reads", model->reads},
      {"checked atomics", model->atomics},
      {"notifications", model->notifications},
      {"failed operations", model->failures},
      {"slots audited at the end", model->audited},
      {"gets from the bystander", model->bystander_gets},
      {"µs for the slowest", model->slowest_get_us}};
  for (std::size_t i = 0; i < all_mischief().size(); ++i)
    counts.emplace_back(all_mischief()[i].name, model->mischief.at(i));
  std::string report = "chaos for " + std::to_string(length.count()) + " s with seed " +
                       std::to_string(seed) + ": " + std::to_string(model->disconnects) +
                       " disconnects";
  for (const auto& [name, count] : counts) {
    report += ", " + std::to_string(count) + " " + name;
    CAPTURE(name);
    CHECK(count > 0);
  }
  std::puts(report.c_str());
}

}  // namespace
}  // namespace farpoint::test
