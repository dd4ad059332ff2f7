#include "transfer/model.hpp"

#include <random>

#include "transfer/simulation.hpp"

namespace farpoint::detail {
namespace {

using Kind = Operation::Kind;

constexpr int max_operations = 14;
constexpr int steps_per_schedule = 70;
// Each operation has a slot of its own in both segments, so its effect can be told from any other.
constexpr std::size_t slot_size = 4096;
constexpr std::size_t segment_size = max_operations * slot_size;
constexpr std::size_t long_message = eager_message_size + 100;
// A buffer is filled with this when its request ends. No data contains it, nor a zero.
constexpr int poison = 0xff;
constexpr int never = INT_MAX;

constexpr std::array kind_names{"put",   "get",   "atomic",     "notify", "send",
                                "fence", "flush", "node_flush", "close"};

bool same(const void* a, const void* b, std::size_t size) { return std::memcmp(a, b, size) == 0; }

bool all_are(const std::byte* bytes, std::size_t size, int value) {
  return size == 0 || (bytes[0] == std::byte(value) && same(bytes, bytes + 1, size - 1));
}

}  // namespace

class Model::Schedule {
 public:
  Schedule(Model& model, unsigned seed);
  std::string run();

 private:
  /// An operation, and what the model knows of it. Times count posts, ends and observations.
  struct Posted : OperationOf<std::uint64_t> {
    using OperationOf::OperationOf;
    void on_finish() override { schedule->ended(*this); }
    std::error_code code() const { return error() ? error()->code() : std::error_code(); }

    Schedule* schedule = nullptr;
    int id = 0;
    int endpoint = 0;
    const std::byte* data = nullptr;  // What it moves, and what its notification says.
    std::size_t size = 0;
    std::string buffer;
    std::vector<int> segments;  // Its blocks lie in these, `size` bytes in each.
    std::size_t notification_size = 0;
    bool invalid = false;
    bool cancelled = false;
    bool waited_for_all = false;
    int arrivals = 0;
    Deadline posted_time;
    int posted_at = 0;
    int ended_at = never;
    int seen_at = never;  // When the program learned of its outcome, directly or from a flush.
  };
  struct PendingReceive {
    std::shared_ptr<Result<Message>> state;
    std::unique_ptr<std::array<std::byte, long_message>> buffer;
  };

  unsigned pick(unsigned count) { return random_() % count; }
  Simulation::Options pick_options();
  void expect(bool holds, const char* promise, const Posted* operation = nullptr);
  void note(const char* step, int id = -1) { steps_.emplace_back(step, id); }
  std::byte* slot(const Posted& operation, int segment) const {
    return segments_[segment]->bytes + operation.id * slot_size;
  }
  /// Calls `visit` for the operations that were posted before this one on its Endpoint.
  template <class Visit>
  void for_earlier(const Posted& operation, Visit visit) {
    for (int id = 0; id < operation.id; ++id) {
      if (posted_[id]->endpoint == operation.endpoint) visit(*posted_[id]);
    }
  }

  void step();
  void fault();
  void post();
  void describe_transfer(Posted& operation);
  void observe(Posted& operation);
  void post_receive();
  void read_notifications();
  void collect_messages();

  bool has_effect(const Posted& operation) const;
  bool is_complete(const Posted& operation) const;
  bool failure_is_explained(const Posted& operation);
  void ended(Posted& operation);
  void check_finally(const Posted& operation);
  void finish();

  Model& model_;
  std::minstd_rand random_;
  const Simulation::Options options_ = pick_options();
  const bool reads_at_once_ = pick(2) == 0;
  const bool has_faults_ = pick(2) == 0;
  std::string memory_ = std::string(2 * segment_size, '\0');
  std::vector<std::shared_ptr<Posted>> posted_;
  std::vector<PendingReceive> receives_;
  std::vector<std::pair<const char*, int>> steps_;
  std::string broken_;
  int time_ = 0;
  Simulation sim_{options_};
  const Deadline began_ = sim_.now();

  std::array<std::shared_ptr<Export>, 2> segments_;
  std::array<std::shared_ptr<Import>, 2> imports_;
  std::array<std::string, 2> when_released_;
  std::shared_ptr<Link> link_;
  std::array<std::shared_ptr<EndpointState>, 2> endpoints_;
  std::shared_ptr<Result<Notification>> next_notification_;
  std::vector<std::pair<std::shared_ptr<Result<void>>, std::size_t>> node_flushes_;
  std::array<int, 2> last_notification_{-1, -1};
  std::array<int, 2> last_short_message_{-1, -1};
  bool link_was_broken_ = false;
};

Model::Schedule::Schedule(Model& model, unsigned seed)
    : model_(model), random_(std::mt19937(seed)()) {
  const auto bytes = std::as_writable_bytes(std::span(memory_));
  segments_[0] = sim_.expose("0", bytes.first(segment_size));
  if (options_.arena == nullptr) {
    segments_[1] = sim_.expose("1", bytes.last(segment_size));
  } else {
    std::memset(model.mappable_.bytes.data(), 0, segment_size);
    segments_[1] = sim_.expose("1", model.mappable_.bytes, model.mappable_.offset);
  }
  link_ = sim_.connect();
  for (const int i : {0, 1}) {
    imports_[i] = sim_.open(*link_, segments_[i]->info.name);
    endpoints_[i] = sim_.initiator.links.make_endpoint(link_);
    segments_[i]->when_released.emplace_back([this, i] {
      when_released_[i] = text_of({segments_[i]->bytes, segment_size});
    });
  }
  expect((imports_[1]->path == Path::mapped) == (options_.arena != nullptr), "the arena is mapped");
}

Simulation::Options Model::Schedule::pick_options() {
  Simulation::Options options;
  if (pick(2) == 0) options.limits.zero_copy = options.limits.always_zero_copy = 600;
  if (pick(8) == 0) options.arena = &model_.arena_;
  return options;
}

void Model::Schedule::expect(bool holds, const char* promise, const Posted* operation) {
  if (holds || !broken_.empty()) return;
  broken_ = fmt::format("not kept: {}\n", promise);
  if (operation != nullptr) broken_ += fmt::format("by operation {}\n", operation->id);
  for (const auto& each : posted_) {
    broken_ += fmt::format("{}: {} of {} bytes{} on endpoint {}: {}\n", each->id,
                           kind_names[static_cast<int>(each->kind())], each->size,
                           each->notification_size != 0 ? " that notifies" : "", each->endpoint,
                           each->error() ? each->error()->what() : "no error");
  }
  for (const auto& [step, id] : steps_)
    broken_ += id < 0 ? fmt::format("{}; ", step) : fmt::format("{} {}; ", step, id);
}

std::string Model::Schedule::run() {
  for (int i = 0; i < steps_per_schedule; ++i) {
    step();
    if (reads_at_once_) read_notifications();
    collect_messages();
  }
  finish();
  return broken_;
}

void Model::Schedule::step() {
  const unsigned choice = pick(100);
  Posted* const some = posted_.empty() ? nullptr : posted_[pick(posted_.size())].get();
  if (choice < 22) {
    post();
  } else if (choice < 37) {
    note("run initiator");
    sim_.initiator.loop.run();
  } else if (choice < 47) {
    note("run owner");
    sim_.owner.loop.run();
  } else if (choice < 62) {
    if (sim_.deliver(Side::owner)) note("deliver to owner");
  } else if (choice < 76) {
    if (sim_.deliver(Side::initiator)) note("deliver to initiator");
  } else if (choice < 81) {
    if (sim_.copy()) note("copy");
  } else if (choice < 83) {
    note("settle");
    sim_.settle();
  } else if (choice < 86) {
    read_notifications();
  } else if (choice < 89) {
    post_receive();
  } else if (choice < 90 && !receives_.empty()) {
    note("cancel a receive");
    cancel_request(*receives_[pick(receives_.size())].state);
  } else if (choice < 94 && some != nullptr) {
    if (some->done() && some->kind() != Kind::fence) observe(*some);
  } else if (choice < 97 && some != nullptr) {
    if (some->done() || some->kind() == Kind::fence) return;
    note("cancel", some->id);
    some->cancelled = true;
    cancel_request(*some);
    if (some->observed) observe(*some);
  } else if (has_faults_) {
    fault();
  }
}

void Model::Schedule::fault() {
  const unsigned choice = pick(8);
  if (choice < 3) {
    const int segment = static_cast<int>(pick(2));
    note("withdraw", segment);
    sim_.owner.target.exports.withdraw(*segments_[segment]);
  } else if (choice < 6) {
    note("advance the clock");
    sim_.advance(Simulation::timeout * (1 + pick(4)) / 3);
  } else if (link_was_broken_ = true; choice == 6) {
    note("cut");
    sim_.cut();
  } else {
    note("the owner disconnects");
    for (const auto& link : sim_.owner.acceptor->links()) link->end("it has disconnected", {});
  }
}

void Model::Schedule::post() {
  static constexpr std::array kinds{
      Kind::put,  Kind::put,   Kind::put,   Kind::put,   Kind::get,   Kind::atomic, Kind::notify,
      Kind::send, Kind::fence, Kind::fence, Kind::flush, Kind::flush, Kind::notify};
  if (pick(40) == 0) {
    note("flush the node");
    node_flushes_.emplace_back(sim_.initiator.links.flush(Simulation::timeout), posted_.size());
  }
  if (posted_.size() == max_operations) return;
  const Kind kind = pick(60) == 0 ? Kind::close : kinds[pick(kinds.size())];
  const auto operation = std::make_shared<Posted>(link_->pipeline(), kind,
                                                  Simulation::timeout / (pick(4) == 0 ? 2 : 1));
  Posted& it = *operation;
  it.schedule = this;
  it.id = static_cast<int>(posted_.size());
  it.endpoint = pick(4) == 0 ? 1 : 0;
  it.data = &model_.pattern_[it.id];
  if (it.is_transfer()) describe_transfer(it);
  if (kind == Kind::send) {
    it.size = std::array<std::size_t, 5>{8, 300, 900, 2500, long_message}[pick(5)];
    it.buffer = text_of({it.data, it.size});
    it.set_message(it.id, bytes_of_text(it.buffer));
  }
  if (kind == Kind::notify || ((kind == Kind::put || kind == Kind::get) && pick(3) == 0)) {
    it.notification_size = pick(4) == 0 ? 1500 : 8;
    it.set_notification(text_of({it.data, it.notification_size}));
  }
  // This stands for a call that fails the checks of its bounds or its size.
  it.invalid = !it.is_barrier() && pick(30) == 0;
  if (it.invalid) it.fail(Error(errc::out_of_bounds, "it is invalid"));
  it.posted_time = sim_.now();
  it.posted_at = ++time_;
  posted_.push_back(operation);
  note("post", it.id);
  link_->pipeline().post(it, operation, endpoints_[it.endpoint]);
}

void Model::Schedule::describe_transfer(Posted& operation) {
  const int first = static_cast<int>(pick(2));
  const std::uint64_t offset = operation.id * slot_size;
  operation.segments = {first};
  if (operation.kind() == Kind::atomic) {
    operation.size = sizeof(std::uint64_t);
    operation.set_atomic(imports_[first], offset, {1, 0, AtomicOp::add, sizeof(std::uint64_t)});
    return;
  }
  operation.size = std::array<std::size_t, 4>{8, 300, 700, slot_size}[pick(4)];
  if (pick(3) == 0) operation.segments.push_back(1 - first);
  const std::string_view data = text_of({operation.data, operation.size});
  for (const int segment : operation.segments) {
    if (operation.kind() == Kind::put) {
      operation.buffer += data;
    } else {
      operation.buffer.append(data.size(), '\0');
      if (!segments_[segment]->released())
        data.copy(reinterpret_cast<char*>(slot(operation, segment)), data.size());
    }
  }
  auto* const local = reinterpret_cast<std::byte*>(operation.buffer.data());
  if (operation.segments.size() == 1) {
    operation.set_block({local, offset, operation.size}, imports_[first]);
    return;
  }
  const auto batch = std::make_shared<Blocks>();
  batch->blocks = {{local, offset, operation.size},
                   {local + operation.size, offset, operation.size}};
  batch->runs = {{imports_[first], nullptr, 1}, {imports_[1 - first], nullptr, 2}};
  batch->bytes = 2 * operation.size;
  operation.set_blocks(batch);
}

void Model::Schedule::observe(Posted& operation) {
  note("observe", operation.id);
  operation.observed = true;
  operation.seen_at = std::min(operation.seen_at, ++time_);
  if (!operation.is_barrier() || !operation.waited_for_all) return;
  for_earlier(operation,
              [&](Posted& earlier) { earlier.seen_at = std::min(earlier.seen_at, time_); });
}

void Model::Schedule::post_receive() {
  note("receive");
  auto buffer = std::make_unique_for_overwrite<std::array<std::byte, long_message>>();
  auto state = sim_.owner.target.inbox.receive(0, 0, *buffer);
  receives_.push_back({std::move(state), std::move(buffer)});
}

void Model::Schedule::read_notifications() {
  for (int i = 0; i <= max_operations; ++i, next_notification_.reset()) {
    if (!next_notification_) next_notification_ = sim_.owner.target.inbox.next_notification();
    if (!next_notification_->done()) return;
    const std::string payload = next_notification_->get()->payload;
    Posted& sender = *posted_.at(static_cast<unsigned char>(payload.at(0)) - 1);
    note("notified by", sender.id);
    ++sender.arrivals;
    expect(payload == text_of({sender.data, sender.notification_size}),
           "a notification arrives intact", &sender);
    expect(std::exchange(last_notification_[sender.endpoint], sender.id) < sender.id,
           "notifications arrive at most once, in order", &sender);
    expect(sender.kind() != Kind::put || is_complete(sender),
           "a notification follows its own transfer", &sender);
    for_earlier(sender, [&](const Posted& earlier) {
      expect(
          earlier.kind() != Kind::put || earlier.seen_at < sender.posted_at || is_complete(earlier),
          "a notification follows every earlier put whose failure was not seen", &sender);
    });
  }
}

void Model::Schedule::collect_messages() {
  if (receives_.empty()) return;
  std::erase_if(receives_, [&](const PendingReceive& receive) {
    if (!receive.state->done() || receive.state->error) return receive.state->done();
    Posted& sender = *posted_.at(receive.state->value->tag);
    note("received", sender.id);
    expect(++sender.arrivals == 1, "a message arrives at most once", &sender);
    expect(receive.state->value->size == sender.size &&
               same(receive.buffer.get(), sender.data, sender.size),
           "a message arrives intact", &sender);
    expect(sender.size == long_message ||
               std::exchange(last_short_message_[sender.endpoint], sender.id) < sender.id,
           "messages match in the order sent", &sender);
    return true;
  });
}

/// Whether the owner's memory or inbox, or a pending get's buffer, shows any trace of it.
bool Model::Schedule::has_effect(const Posted& operation) const {
  if (operation.kind() == Kind::get && operation.ended_at == never)
    return !all_are(bytes_of_text(operation.buffer).data(), operation.buffer.size(), 0);
  const auto written = [&](int segment) {
    return !all_are(slot(operation, segment), operation.size, 0);
  };
  return operation.arrivals != 0 ||
         (operation.kind() != Kind::get && std::ranges::any_of(operation.segments, written));
}

/// Whether every byte of a put is in place.
bool Model::Schedule::is_complete(const Posted& operation) const {
  return std::ranges::all_of(operation.segments, [&](int segment) {
    return same(slot(operation, segment), operation.data, operation.size);
  });
}

/// An operation fails only for a cause of its own, with its link, or behind a failure.
bool Model::Schedule::failure_is_explained(const Posted& operation) {
  const std::error_code code = operation.code();
  const auto withdrawn = [&](int segment) { return segments_[segment]->withdrawn; };
  if ((code == errc::out_of_bounds && operation.invalid) ||
      (code == errc::cancelled && operation.cancelled) ||
      (code == errc::withdrawn && std::ranges::any_of(operation.segments, withdrawn)) ||
      (code == errc::timed_out && sim_.now() - operation.posted_time >= operation.timeout()) ||
      (link_->failure() && code == link_->failure()->code()))
    return true;
  bool closed = false;
  bool ordered = operation.is_barrier() || operation.notification_size != 0;
  bool inherited = false;
  for_earlier(operation, [&](const Posted& earlier) {
    const bool fence = earlier.kind() == Kind::fence;
    closed |= earlier.kind() == Kind::close;
    ordered |= fence && earlier.error();
    inherited |= earlier.code() == code && (earlier.ended_at > operation.posted_at ||
                                            (!fence && earlier.seen_at > operation.posted_at));
  });
  return (closed && code == errc::closed) || (ordered && inherited);
}

void Model::Schedule::ended(Posted& operation) {
  note("ended", operation.id);
  expect(std::exchange(operation.ended_at, ++time_) == never, "it ends once", &operation);
  // A cancel that takes effect late also counts as seen.
  if (operation.observed) operation.seen_at = std::min(operation.seen_at, time_);
  operation.waited_for_all = true;
  for_earlier(operation, [&](const Posted& earlier) {
    operation.waited_for_all &= earlier.ended_at != never;
    if (!operation.is_barrier() || operation.error()) return;
    expect(earlier.ended_at != never, "a barrier waits for every earlier operation", &operation);
    expect(!earlier.error() || earlier.is_barrier() || earlier.seen_at < operation.posted_at,
           "a barrier reports every failure that was not seen", &operation);
  });
  bool fenced = false;
  for (std::size_t id = operation.id + 1; id < posted_.size(); ++id) {
    const Posted& later = *posted_[id];
    if (later.endpoint != operation.endpoint) continue;
    fenced |= later.kind() == Kind::fence;
    expect(!fenced || !has_effect(later), "nothing passes a fence", &later);
  }

  if (operation.error()) {
    expect(failure_is_explained(operation), "a failure has a cause", &operation);
  } else if (operation.kind() == Kind::put) {
    expect(is_complete(operation), "a put that succeeds is in place", &operation);
  } else if (operation.kind() == Kind::get) {
    for (std::size_t at = 0; at < operation.buffer.size(); at += operation.size)
      expect(same(&operation.buffer[at], operation.data, operation.size), "a get is right",
             &operation);
  } else if (operation.kind() == Kind::atomic) {
    expect(operation.fetched() == 0 && has_effect(operation), "an atomic is right", &operation);
  }
  expect(!operation.invalid || operation.code() == errc::out_of_bounds,
         "an invalid operation keeps its own error", &operation);
  std::memset(operation.buffer.data(), poison, operation.buffer.size());
}

void Model::Schedule::check_finally(const Posted& operation) {
  expect(operation.done(), "it ends without the help of a timeout", &operation);
  expect(all_are(bytes_of_text(operation.buffer).data(), operation.buffer.size(), poison),
         "a buffer is not written after its request has ended", &operation);
  for (const int segment : operation.segments) {
    const std::byte* const remote = slot(operation, segment);
    expect(std::memchr(remote, poison, operation.size) == nullptr,
           "a buffer is not read after its request has ended", &operation);
    expect(operation.kind() != Kind::atomic || remote[0] <= std::byte{1},
           "an atomic is never repeated", &operation);
  }
  const bool sends = operation.kind() == Kind::send || operation.notification_size != 0;
  expect(!sends || operation.error() || operation.arrivals == 1,
         "a notification or message that succeeds arrives", &operation);
  const bool with_link = link_->failure() && operation.code() == link_->failure()->code();
  expect(!operation.error() || with_link || operation.arrivals == 0,
         "a notification or message that fails on a healthy link never arrives", &operation);
  expect(!operation.invalid || !has_effect(operation), "an invalid one moves nothing", &operation);
  if (operation.is_barrier() || (operation.error() && !has_effect(operation))) return;
  // It ran, so every failure before a fence before it had been seen when it was posted.
  bool unseen_failure = false;
  for_earlier(operation, [&](const Posted& earlier) {
    unseen_failure |=
        !earlier.is_barrier() && earlier.error() && earlier.seen_at > operation.posted_at;
    expect(!unseen_failure || earlier.kind() != Kind::fence,
           "a failure that was not seen stops what is fenced behind it", &operation);
  });
}

void Model::Schedule::finish() {
  note("finish");
  // The clock stands still from here on, so an operation that waits for nothing real is found.
  for (int quiet = 0, round = 0; quiet < 2 && round < 4 * max_operations; ++round) {
    const std::size_t steps = steps_.size();
    if (receives_.empty()) post_receive();
    sim_.settle();
    read_notifications();
    collect_messages();
    quiet = steps_.size() == steps ? quiet + 1 : 0;
  }
  if (const auto& failure = link_->failure()) {
    expect(failure->code() == errc::timed_out
               ? sim_.now() - began_ >= Simulation::timeout / 2
               : link_was_broken_ && failure->code() == errc::peer_lost,
           "a link fails only for a cause");
  }
  for (const auto& operation : posted_) {
    check_finally(*operation);
    const std::string outcome = operation->error() ? operation->code().message() : "ok";
    ++model_.outcomes_[kind_names[static_cast<int>(operation->kind())] + (' ' + outcome)];
  }
  for (std::size_t i = 0; const auto& [flush, count] : node_flushes_) {
    expect(flush->done(), "a flush of the node ends");
    for (std::size_t id = 0; i == 0 && !flush->error && id < count; ++id) {
      const Posted& earlier = *posted_[id];
      expect(!earlier.error() || earlier.is_barrier() || earlier.seen_at != never,
             "the first flush of the node reports every failure that was not seen", &earlier);
    }
    ++i;
  }
  for (const int i : {0, 1}) {
    expect(!segments_[i]->withdrawn ||
               (segments_[i]->released() &&
                same(when_released_[i].data(), segments_[i]->bytes, segment_size)),
           "a withdrawal ends, and nothing touches the segment after that");
  }
  expect(sim_.shut_down(), "both sides let go of a link that has ended");
}

Model::Model() : mappable_(arena_.allocate(segment_size, "the model")) {
  // Operation `id` moves the bytes from `pattern_[id]` on, so its first byte names it.
  pattern_.resize(long_message + max_operations);
  for (std::size_t i = 0; i < pattern_.size(); ++i) pattern_[i] = std::byte(1 + i % 251);
}

std::string Model::run(unsigned seed) { return Schedule(*this, seed).run(); }

}  // namespace farpoint::detail
