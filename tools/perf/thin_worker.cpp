#include "perf/thin_worker.hpp"

#include <cstring>
#include <thread>

#include "base/format.hpp"
#include "base/text.hpp"
#include "device/driver.hpp"

namespace farpoint::tools::perf {
namespace {

using Verb = Test::Verb;

constexpr ucp::Tag data_tag = 1;
constexpr ucp::Tag receipt_tag = 2;
constexpr unsigned active_id = 1;

/// Looks like a request that completes when `reached()` is true.
template <class Reached>
struct Arrival {
  ucp::Status status() const { return reached() ? ucp::Status() : ucp::Status::in_progress(); }
  void wait() const {}
  Reached reached;
};

template <class Reached>
Arrival<Reached> arrival(Reached reached) {
  return {reached};
}

std::vector<iovec> cut(std::byte* bytes, const std::vector<std::uint64_t>& sizes) {
  std::vector<iovec> pieces;
  for (const std::uint64_t size : sizes)
    pieces.push_back({std::exchange(bytes, bytes + size), size});
  return pieces;
}

}  // namespace

/// Progresses the worker during one wait, and checks for a timeout or a dead peer while idle.
class ThinWorker::Spin {
 public:
  // ucp_put_lat cannot sleep, because an incoming put raises no event.
  explicit Spin(const ThinWorker& worker)
      : owner_(worker), sleeps_(worker.spec_.sleeps && worker.spec_.test->name != "ucp_put_lat") {}

  void once() {
    if (owner_.worker_.progress() != 0) {
      deadline_ = {};
    } else if (sleeps_ ? !owner_.worker_.wait(std::chrono::milliseconds(1)) : ++idle_ % 2048 == 0) {
      check_peer();
    }
  }

 private:
  void check_peer() {
    const Participant& self = owner_.self_;
    self.check();
    if (deadline_ == Deadline()) deadline_ = deadline_after(*self.options.timeout);
    if (Clock::now() >= deadline_) {
      throw make_error(errc::timed_out, "nothing has moved for {}; the peer may be stopped",
                       format_duration(*self.options.timeout));
    }
    std::this_thread::yield();  // The peer may need this very CPU.
  }

  const ThinWorker& owner_;
  const bool sleeps_;
  unsigned idle_ = 0;
  Deadline deadline_;
};

ThinWorker::ThinWorker(const ucp::Context& context, const Spec& spec, const Participant& self)
    : spec_(spec),
      self_(self),
      source_(ucp::Memory::allocate(context, spec.size + 8, {.type = spec.send_memory})),
      target_(ucp::Memory::allocate(context, spec.size + 8, {.type = spec.receive_memory})),
      source_pieces_(cut(source_.bytes().data(), spec.pieces)),
      target_pieces_(cut(target_.bytes().data(), spec.pieces)),
      from_(spec.send_iov ? ucp::ConstBuffer(source_pieces_, spec.send_memory)
                          : ucp::ConstBuffer(source_.bytes().first(spec.size), spec.send_memory)),
      into_(spec.receive_iov ? ucp::Buffer(target_pieces_, spec.receive_memory)
                             : ucp::Buffer(target_.bytes().first(spec.size), spec.receive_memory)),
      // With several threads, each burst starts new ones, so `single` would be wrong.
      worker_(context, {.thread_mode = spec.threads > 1
                                           ? std::max(spec.thread_mode, ucp::ThreadMode::serialized)
                                           : spec.thread_mode}) {
  if (spec.receive_memory == ucp::MemoryType::host) std::ranges::fill(target_.bytes(), std::byte{});
  if (spec.test->verb == Verb::active) {
    worker_.on_active_message(active_id,
                              [this](ucp::ActiveMessage& message) { on_active_message(message); });
  }
}

Json ThinWorker::connection_info() const {
  const ucp::Memory& open = spec_.test->verb == Verb::get ? source_ : target_;
  return {{"worker", worker_.address()}, {"key", open.pack()}, {"address", open.address()}};
}

void ThinWorker::connect(const Json& peer) {
  endpoint_ = ucp::Endpoint(worker_, peer.at("worker").get<std::vector<std::byte>>(),
                            {.error_handling = spec_.error_handling});
  if (spec_.test->is_message()) return;
  remote_ = peer.at("address");
  key_ = endpoint_.unpack(peer.at("key").get<std::vector<std::byte>>(), {remote_, spec_.size});
}

void ThinWorker::on_active_message(ucp::ActiveMessage& message) {
  if (message.rendezvous()) {
    message.recv(into_).then([this](std::error_code error, std::size_t /*size*/) {
      if (!error) ++active_arrived_;
    });
    return;
  }
  // Like ucx_perftest, do not copy an eager payload, except for the last one, which is checked.
  if (++active_arrived_ == active_last_ && spec_.verifiable() && message.size() == spec_.size)
    device::copy(target_.bytes().first(spec_.size), message.payload());
}

template <class Pending>
void ThinWorker::await(Pending&& pending) {
  if (pending.status().ok()) return;
  for (Spin spin(*this); pending.status().pending();) spin.once();
  pending.wait();
}

void ThinWorker::spin_until(const std::function<bool()>& done) {
  // `done` may be a system call, which should not delay what the other side is timing.
  Spin spin(*this);
  for (unsigned round = 0; (!spec_.sleeps && round % 1024 != 0) || !done(); ++round) spin.once();
}

template <class Loop>
void ThinWorker::with_operations(Loop loop) {
  const auto receive_tag = [this] { return worker_.recv(into_, data_tag); };
  const auto nothing = [] { return arrival([] { return true; }); };
  const std::span<std::byte> source = source_.bytes().first(spec_.size);
  const std::span<std::byte> target = target_.bytes().first(spec_.size);
  const auto put = [&, local = ucp::Local{.memory = &source_}] {
    return endpoint_.put(source, remote_, key_, local);
  };
  const auto fetch = [&](ucp::AtomicOp op, std::uint64_t operand) {
    const ucp::Atomic atomic{.op = op, .operand = operand, .size = spec_.size};
    loop([&] { return endpoint_.fetch(atomic, remote_, key_); }, nothing);
  };
  switch (spec_.test->verb) {
    case Verb::tag:
      return loop([this] { return endpoint_.send(from_, data_tag); }, receive_tag);
    case Verb::tag_sync:
      return loop([this] { return endpoint_.send_sync(from_, data_tag); }, receive_tag);
    case Verb::stream:
      return loop([this] { return endpoint_.send_stream(from_); },
                  [this] { return endpoint_.recv_stream(into_, ucp::Fill::all); });
    case Verb::active:
      return loop(
          [this] { return endpoint_.send_active(active_id, {}, from_); },
          [this] {
            return arrival([this, count = ++active_awaited_] { return active_arrived_ >= count; });
          });
    case Verb::put:
      if (spec_.test->shape == Test::Shape::flow) return loop(put, nothing);
      return loop(
          [&] {
            source.back() = std::byte{++sent_mark_};
            return put();
          },
          [&] {
            return arrival(
                [last = std::atomic_ref(target.back()), mark = std::byte{++awaited_mark_}] {
                  return last.load(std::memory_order_acquire) == mark;
                });
          });
    case Verb::get:
      return loop(
          [&, local = ucp::Local{.memory = &target_}] {
            return endpoint_.get(target, remote_, key_, local);
          },
          nothing);
    case Verb::add:
      return loop(
          [this, one = ucp::Atomic{.operand = 1, .size = spec_.size}] {
            return endpoint_.apply(one, remote_, key_);
          },
          nothing);
    case Verb::fetch_add:
      return fetch(ucp::AtomicOp::add, 1);
    case Verb::swap:
      return fetch(ucp::AtomicOp::swap, operand_);
    case Verb::compare_swap:
      return fetch(ucp::AtomicOp::compare_swap, operand_);
  }
}

/// Waits until fewer than `-O` operations are outstanding, and then posts one.
template <class Post>
void ThinWorker::keep_window(std::deque<std::invoke_result_t<Post>>& window, Post post) {
  if (!window.empty() && window.size() >= spec_.window) {
    await(window.front());
    window.pop_front();
  }
  if (auto pending = post(); !pending.status().ok()) window.push_back(std::move(pending));
}

/// Runs a one-way test: the client's half, the server's half, or both.
template <class Send, class Receive>
void ThinWorker::flow(std::uint64_t iterations, Send send, Receive receive, Sampler* sampler) {
  std::deque<std::invoke_result_t<Send>> sends;
  std::deque<std::invoke_result_t<Receive>> receipts;
  const bool takes = spec_.test->is_message() && self_.role != Role::client;
  if (sampler == nullptr && !takes) return;
  for (std::uint64_t i = 0; i < iterations; ++i) {
    if (takes) keep_window(receipts, receive);
    if (sampler == nullptr) continue;
    keep_window(sends, send);
    sampler->tick();
  }
  for (auto& pending : sends) await(pending);
  for (auto& pending : receipts) await(pending);
  if (!spec_.test->is_message()) {
    await(endpoint_.flush());
  } else if (self_.role == Role::server) {
    await(endpoint_.send({}, receipt_tag));
  } else if (self_.role == Role::client) {
    await(worker_.recv({}, receipt_tag));
  }
}

void ThinWorker::initiate(std::uint64_t iterations, Sampler& sampler) {
  active_last_ = active_awaited_ + iterations;
  with_operations([&](auto send, auto receive) {
    if (spec_.test->shape == Test::Shape::flow) return flow(iterations, send, receive, &sampler);
    for (std::uint64_t i = 0; i < iterations; ++i) {
      auto sent = send();
      // Post the receive and read the clock while the message is in flight, where they cost
      // nothing.
      auto answer = receive();
      if (i != 0) sampler.tick();
      await(sent);
      await(answer);
    }
    sampler.tick();
  });
}

void ThinWorker::respond(std::uint64_t iterations) {
  active_last_ = active_awaited_ + iterations;
  with_operations([&](auto send, auto receive) {
    if (spec_.test->shape == Test::Shape::flow) return flow(iterations, send, receive, nullptr);
    await(receive());
    for (std::uint64_t i = 1; i < iterations; ++i) {
      auto sent = send();
      auto next = receive();
      await(sent);
      await(next);
    }
    await(send());
  });
}

void ThinWorker::prepare(const Workload& data) {
  if (!spec_.verifiable()) return;
  data.load(Side::local, source_.bytes().first(data.extent));
  Workload::clear(Side::remote, target_.bytes().first(data.extent));
  operand_ = 0;
  if (spec_.test->is_atomic()) std::memcpy(&operand_, source_.bytes().data(), spec_.size);
}

bool ThinWorker::receives() const {
  return self_.role == Role::both || spec_.test->shape == Test::Shape::ping_pong ||
         (self_.role == Role::client) == (spec_.test->verb == Verb::get);
}

void ThinWorker::verify(const Workload& data, std::uint64_t iterations) const {
  if (!spec_.verifiable() || !receives()) return;
  const Verb verb = spec_.test->verb;
  if (verb != Verb::add && verb != Verb::fetch_add)
    return data.check(Side::remote, target_.bytes().first(data.extent));
  std::uint64_t sum = 0;
  std::memcpy(&sum, target_.bytes().data(), spec_.size);
  if (sum != (spec_.size == 4 ? iterations & UINT32_MAX : iterations))
    throw make_error(errc::io_error, "wrong data: {} additions of 1 gave {}", iterations, sum);
}

}  // namespace farpoint::tools::perf
