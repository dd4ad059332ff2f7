// A barrier in the store picks the members, and only nodes that passed it publish the space's
// segment. Each member numbers the nodes that have that segment in the order of their names.

#include <algorithm>
#include <list>
#include <thread>

#include "base/format.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "global/space.hpp"

namespace farpoint::global {
namespace detail {
namespace {

using farpoint::detail::State;

constexpr Duration cancel_check_interval = std::chrono::milliseconds(50);
constexpr Duration poll_interval = std::chrono::milliseconds(5);

void check_options(const SpaceOptions& options) {
  check_name("space", options.name);
  if (options.members == 0 || options.bytes == 0)
    throw Error(errc::invalid_argument, "`members` and `bytes` must both be set");
  if (options.members > limits::members) {
    throw make_error(errc::too_large, "{} members are past the limit of {}", options.members,
                     limits::members);
  }
  if (options.cache_bytes > limits::bytes) {
    throw make_error(errc::too_large, "a cache of {} bytes is past the limit of {}",
                     options.cache_bytes, format_size(limits::bytes));
  }
  if (options.bytes > limits::bytes) {
    throw make_error(errc::too_large, "a heap of {} bytes is past the limit of {}", options.bytes,
                     format_size(limits::bytes));
  }
}

/// The blocking steps of a join.
class JoinSteps {
 public:
  JoinSteps(Node node, const SpaceOptions& options)
      : node_(std::move(node)), name_(options.name), options_(options) {
    options_.name = name_;
  }

  const Node& node() const { return node_; }
  void cancel() { cancelled_ = true; }

  std::shared_ptr<SpaceCore> run() try {
    check_options(options_);
    const Layout layout{(options_.bytes + 4095) / 4096 * 4096};
    const std::string key = fmt::format("global{}:{}", Layout::version, name_);
    const OperationOptions step_options{.timeout = options_.timeout};

    const std::uint64_t service = random_id();
    Segment segment =
        node_.allocate(key, layout.size(), {.hidden = true, .metadata = std::to_string(service)});
    await(node_.barrier(key, options_.members, step_options));
    await(segment.publish(step_options));
    std::vector<MemberInfo> infos = find_members(key, service, step_options);

    std::string names;
    std::optional<Error> disagreement;
    for (const MemberInfo& info : infos) {
      names += quote(info.name);
      if (info.name == node_.self().name) continue;
      if (info.segment.size() != layout.size()) {
        disagreement =
            make_error(errc::invalid_argument, "{} did not give {} as `bytes`, and all must agree",
                       quote(info.name), options_.bytes);
      } else if (info.segment.path() != Path::mapped) {
        info.ep.fetch_or(info.segment.at(layout.state()), Layout::has_far_members, step_options)
            .wait();
      }
    }
    // A child has neither the thread to wait for, nor the right to say that the member leaves.
    const std::shared_ptr<SpaceCore> space(
        new SpaceCore(node_, options_, layout, std::move(segment), std::move(infos)),
        [](SpaceCore* core) {
          if (!core->forked()) delete core;
        });
    // No member may go on, and perhaps leave, before all have opened the same segments and answer.
    await(node_.barrier(fmt::format("{}:{:x}", key, name_hash(names)), options_.members,
                        step_options));
    if (disagreement) throw std::move(*disagreement);
    space->links.open_sessions();
    return space;
  } catch (const Error& error) {
    throw make_error(error.code(), "cannot join space {}: {}",
                     quote(std::string_view(name_).substr(0, limits::name_size)), error.what());
  }

 private:
  /// A node of the job that may be a member. The destructor cancels the attempt to reach it.
  struct Candidate {
    ~Candidate() {
      if (connecting.valid()) connecting.cancel();
      if (opening.valid()) opening.cancel();
    }
    Request<Endpoint> connecting{};
    Request<RemoteSegment> opening{};
  };

  void await(Request<> request) const {
    while (!request.wait_for(cancel_check_interval)) {
      if (cancelled_) request.cancel();
    }
    request.wait();
  }

  std::vector<MemberInfo> find_members(const std::string& key, std::uint64_t service,
                                       const OperationOptions& step_options) const {
    std::vector<MemberInfo> infos{{node_.self().name, service}};
    std::list<Candidate> candidates;
    if (options_.members > 1) {
      for (const Peer& peer : node_.peers())
        candidates.emplace_back().connecting = node_.connect(peer.name, step_options);
    }
    Error last(errc::peer_lost, "a member has left");
    const auto settled = [&](Candidate& each) {
      try {
        if (!each.connecting.done()) return false;
        const Endpoint ep = each.connecting.wait();
        if (!each.opening.valid()) each.opening = ep.open(key, step_options);
        if (!each.opening.done()) return false;
        const RemoteSegment segment = each.opening.wait();
        infos.push_back({ep.peer().name,
                         parse_integer<std::uint64_t>(segment.metadata()).value_or(0), ep,
                         segment});
      } catch (const Error& error) {
        last = error;
      }
      return true;
    };
    while (infos.size() < options_.members) {
      if (cancelled_) throw Error(errc::cancelled, "it was cancelled");
      if (infos.size() + candidates.size() < options_.members) throw Error(last);
      if (candidates.remove_if(settled) == 0) std::this_thread::sleep_for(poll_interval);
    }
    if (infos.size() > options_.members)
      throw Error(errc::name_taken, "other nodes of the job have a space of that name");
    std::ranges::sort(infos, {}, &MemberInfo::name);
    return infos;
  }

  const Node node_;
  const std::string name_;
  SpaceOptions options_;
  std::atomic<bool> cancelled_ = false;
};

/// Runs the steps on a thread, and presents them as a Request.
class JoinDriver final : public farpoint::detail::Driver,
                         public std::enable_shared_from_this<JoinDriver> {
 public:
  using Result = farpoint::detail::Result<Space>;

  JoinDriver(const Node& node, const SpaceOptions& options, std::shared_ptr<Result> result,
             Space (*wrap)(std::shared_ptr<SpaceCore>))
      : steps_(node, options), result_(std::move(result)) {
    thread_ = start_thread("fp-join", [this, wrap] {
      try {
        result_->value = wrap(steps_.run());
      } catch (const Error& error) {
        result_->error = error;
      } catch (const std::exception& error) {
        result_->error = make_error(errc::io_error, "cannot join a space: {}", error.what());
      }
      finish();
    });
  }

  bool forked() const { return fork_generation() != generation_; }

  ~JoinDriver() {
    steps_.cancel();
    if (thread_.get_id() == std::this_thread::get_id()) {
      thread_.detach();
    } else {
      thread_.join();
    }
  }

  bool wait(State& state, Deadline deadline) override {
    poll();
    std::unique_lock lock(mutex_);
    return finished_.wait_until(lock, deadline, [&] { return state.done(); });
  }
  void poll() override {
    if (forked()) throw inherited_error("space");
  }
  void cancel(State& /*state*/) override {
    poll();
    steps_.cancel();
  }
  void abandon(State& /*state*/) override {}

  void attach(State* /*state*/, std::function<void()> continuation) override {
    poll();
    const std::lock_guard lock(mutex_);
    if (result_->done()) {
      schedule(std::move(continuation));
    } else {
      continuations_.push_back(std::move(continuation));
      self_ = shared_from_this();
    }
  }

  void watch(State& /*state*/, std::function<void()> ended) override {
    poll();
    const std::lock_guard lock(mutex_);
    result_->done() ? ended() : result_->watchers.push_back(std::move(ended));
  }

 private:
  void finish() {
    std::shared_ptr<JoinDriver> self;  // This may be the last owner, so it must outlive the lock.
    const std::lock_guard lock(mutex_);
    self = std::move(self_);
    result_->phase = State::finished;
    finished_.notify_all();
    for (const auto& ended : std::exchange(result_->watchers, {})) ended();
    for (auto& continuation : std::exchange(continuations_, {})) schedule(std::move(continuation));
  }

  /// A node runs only the continuations of its own requests, so this attaches the continuation to
  /// an invalid barrier, which fails at once.
  void schedule(std::function<void()> continuation) {
    Request<> carrier = steps_.node().barrier("", 0);
    carrier.then([continuation = std::move(continuation),
                  self = shared_from_this()](Request<> /*refused*/) { continuation(); });
  }

  const unsigned generation_ = fork_generation();
  JoinSteps steps_;
  const std::shared_ptr<Result> result_;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::vector<std::function<void()>> continuations_;
  std::shared_ptr<JoinDriver> self_;  // Keeps this alive while a continuation waits.
  std::thread thread_;
};

}  // namespace
}  // namespace detail

Request<Space> Space::join(const Node& node, const SpaceOptions& options) {
  const auto result = std::make_shared<detail::JoinDriver::Result>();
  const auto wrap = [](std::shared_ptr<detail::SpaceCore> core) { return Space(std::move(core)); };
  const auto destroy = [](detail::JoinDriver* driver) {
    // A child does not have the thread to wait for.
    if (!driver->forked()) delete driver;
  };
  return {std::shared_ptr<detail::JoinDriver>(new detail::JoinDriver(node, options, result, wrap),
                                              destroy),
          result};
}

}  // namespace farpoint::global
