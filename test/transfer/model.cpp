// The random steps of a schedule.

#include "transfer/model_schedule.hpp"

namespace farpoint::detail {
namespace {

constexpr std::array kind_names{"put",   "get",   "atomic",     "notify", "send",
                                "fence", "flush", "node_flush", "close"};

}  // namespace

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
      when_released_[i] = text_of({segment_bytes_[i], segment_size});
    });
    segment_bytes_[i] = segments_[i]->regions->bytes.front().data();
    grants_[i] = sim_.owner.target.exports.grants().make(*segments_[i]);
    grants_[i]->when_released.emplace_back([this, i] { grant_released(i); });
  }
  expect((imports_[1]->path == Path::mapped) == (options_.arena != nullptr), "the arena is mapped");
}

Simulation::Options Model::Schedule::pick_options() {
  Simulation::Options options;
  if (pick(2) == 0)
    options.limits = {.frame = 1100, .window = 3000, .payload = 2048, .detach_from = 300};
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
    notice_stops();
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
  const unsigned choice = pick(12);
  if (choice >= 8) {
    const int segment = static_cast<int>(pick(2));
    note("revoke", segment);
    sim_.owner.target.exports.grants().revoke(*grants_[segment]);
  } else if (choice < 3) {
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
    if (pick(2) == 0) operation.set_grant(grants_[first]->id);
    if (grants_[first]->released())
      operation.when_revoked = text_of({slot(operation, first), operation.size});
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

/// The owner reuses what gets were to read under the grant, and watches what puts were to write.
void Model::Schedule::grant_released(int segment) {
  for (const auto& operation : posted_) {
    if (operation->grant() != grants_[segment]->id) continue;
    std::byte* const block = slot(*operation, segment);
    if (operation->kind() == Kind::get && !segments_[segment]->released())
      std::memset(block, 0, operation->size);
    operation->when_revoked = text_of({block, operation->size});
  }
}

void Model::Schedule::observe(Posted& operation) {
  note("observe", operation.id);
  operation.observed = true;
  operation.seen_at = std::min(operation.seen_at, ++time_);
  if (!operation.is_barrier() || !operation.waited_for_all || operation.stopped()) return;
  for_earlier(operation,
              [&](Posted& earlier) { earlier.seen_at = std::min(earlier.seen_at, time_); });
}

/// The program knows what its cancels have stopped.
void Model::Schedule::notice_stops() {
  for (const auto& operation : posted_) {
    if (operation->stopped() && operation->seen_at == never) operation->seen_at = ++time_;
  }
}

void Model::Schedule::post_receive() {
  note("receive");
  auto buffer = std::make_unique_for_overwrite<std::array<std::byte, long_message>>();
  auto state = sim_.owner.target.inbox.receive(0, 0, *buffer);
  receives_.push_back({std::move(state), std::move(buffer)});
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
                same(when_released_[i].data(), segment_bytes_[i], segment_size)),
           "a withdrawal ends, and nothing touches the segment after that");
    const GrantState& grant = *grants_[i];
    std::uint64_t succeeded = 0;
    std::uint64_t whole = 0;
    for (const auto& operation : posted_) {
      if (operation->grant() != grant.id) continue;
      succeeded += operation->error() ? 0 : 1;
      whole += operation->kind() == Kind::get || is_complete(*operation) ? 1 : 0;
      expect(!grant.revoked || operation->invalid ||
                 (grant.released() &&
                  same(operation->when_revoked.data(), slot(*operation, i), operation->size)),
             "a revocation ends, and nothing lands under the grant after that", operation.get());
    }
    expect(
        grant.landed <= whole && (grant.landed >= succeeded || grant.revoked || link_->failure()),
        "a grant counts the transfers that are whole");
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
