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

/// A fetching atomic. If `reply` is not empty, the old value is copied there, to a GPU.
class Fetch {
 public:
  Fetch(ucp::Request<std::uint64_t> request, std::span<std::byte> reply)
      : request_(std::move(request)), reply_(reply) {}

  ucp::Status status() {
    const ucp::Status status = request_.status();
    if (status.ok() && !reply_.empty()) {
      const std::uint64_t value = request_.wait();
      device::copy(reply_, std::as_bytes(std::span(&value, 1)).first(reply_.size()));
      reply_ = {};
    }
    return status;
  }
  void wait() { request_.wait(); }

 private:
  ucp::Request<std::uint64_t> request_;
  std::span<std::byte> reply_;
};

std::vector<iovec> pieces_of(const Workload& data, Side side, const ucp::Memory& memory) {
  std::vector<iovec> pieces;
  for (const std::uint64_t offset : data.offsets(side))
    pieces.push_back({&memory.bytes()[offset], data.size_of(pieces.size())});
  return pieces;
}

/// Returns the buffer of a message: `pieces` if `as_list`, and otherwise the start of `memory`.
template <class Buffer>
Buffer buffer_in(const Spec& spec, const ucp::Memory& memory, const std::vector<iovec>& pieces,
                 bool as_list) {
  const auto of = [&](const auto& view) {
    return spec.preregistered ? Buffer(view, memory) : Buffer(view, memory.type());
  };
  return as_list ? of(pieces) : of(memory.bytes().first(spec.size));
}

/// As in ucx_perftest, the first type of `-m` is that of the initiator, which in a get is written.
ucp::Memory allocate(const ucp::Context& context, const Spec& spec, const Workload& data,
                     Side side) {
  const bool first = (side == Side::local) != (spec.test->verb == Verb::get);
  // The spare bytes hold the mark of ucp_put_lat, or the reply of an atomic.
  return ucp::Memory::allocate(
      context, data.extent + 8,
      {.type = first ? spec.send_memory : spec.receive_memory, .on_demand = spec.on_demand});
}

void write_mark(std::byte& place, ucp::MemoryType type, std::byte mark) {
  if (type != ucp::MemoryType::host) return device::copy({&place, 1}, {&mark, 1});
  place = mark;
}

std::byte read_mark(std::byte& place, ucp::MemoryType type) {
  if (type == ucp::MemoryType::host) return std::atomic_ref(place).load(std::memory_order_acquire);
  std::byte mark{};
  device::copy({&mark, 1}, {&place, 1});
  return mark;
}

}  // namespace

/// Progresses the worker during one wait, and checks for a timeout or a dead peer while idle.
class ThinWorker::Spin {
 public:
  // ucp_put_lat cannot sleep, because an incoming put raises no event.
  Spin(const ThinWorker& worker, Waits waits)
      : owner_(worker),
        progresses_(waits == Waits::progressing),
        sleeps_(worker.spec_.sleeps && progresses_ && worker.spec_.test->name != "ucp_put_lat") {}

  void once() {
    if (progresses_ && owner_.worker_.progress() != 0) {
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
      throw make_error(errc::timed_out, "nothing has moved for {}; the peer may be stopped{}",
                       format_duration(*self.options.timeout),
                       owner_.spec_.one_sided ? ", or need the progress that -o denies it" : "");
    }
    std::this_thread::yield();  // The peer may need this very CPU.
  }

  const ThinWorker& owner_;
  const bool progresses_;
  const bool sleeps_;
  unsigned idle_ = 0;
  Deadline deadline_;
};

ThinWorker::ThinWorker(const ucp::Context& context, const Spec& spec, const Participant& self,
                       const Workload& data)
    : spec_(spec),
      self_(self),
      data_(data),
      source_(allocate(context, spec, data, Side::local)),
      target_(allocate(context, spec, data, Side::remote)),
      source_pieces_(pieces_of(data, Side::local, source_)),
      target_pieces_(pieces_of(data, Side::remote, target_)),
      from_(buffer_in<ucp::ConstBuffer>(spec, source_, source_pieces_, spec.send_iov)),
      into_(buffer_in<ucp::Buffer>(spec, target_, target_pieces_, spec.receive_iov)),
      // With several threads, each burst starts new ones, so `single` would be wrong.
      worker_(context, {.thread_mode = spec.threads > 1
                                           ? std::max(spec.thread_mode, ucp::ThreadMode::serialized)
                                           : spec.thread_mode}) {
  if (spec.verifiable()) Workload::clear(Side::remote, target_.bytes().last(8));
  if (spec.test->verb != Verb::active) return;
  if (spec.header_size > worker_.max_active_header()) {
    throw make_error(errc::too_large, "-H is {}, and UCX takes a header of at most {} bytes here",
                     spec.header_size, worker_.max_active_header());
  }
  for (std::uint64_t i = 0; i < spec.header_size; ++i)
    header_.push_back(static_cast<std::byte>(i % 251));
  worker_.on_active_message(active_id,
                            [this](ucp::ActiveMessage& message) { on_active_message(message); });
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

void ThinWorker::store(std::uint64_t offset, std::span<const std::byte> bytes) const {
  for (const iovec& piece : target_pieces_) {
    const std::size_t skipped = std::min<std::uint64_t>(offset, piece.iov_len);
    const std::size_t size = std::min(piece.iov_len - skipped, bytes.size());
    if (size != 0)
      device::copy({static_cast<std::byte*>(piece.iov_base) + skipped, size}, bytes.first(size));
    offset -= skipped;
    bytes = bytes.subspan(size);
  }
}

void ThinWorker::on_active_message(ucp::ActiveMessage& message) {
  const bool last = active_arrived_ + 1 == last_of_burst_;
  if (last && !std::ranges::equal(message.header(), header_)) header_damaged_ = true;
  if (message.rendezvous()) {
    message.recv(into_).then([this](std::error_code error, std::size_t /*size*/) {
      if (!error) ++active_arrived_;
    });
    return;
  }
  ++active_arrived_;
  // Like ucx_perftest, do not copy an eager payload, except for the last one, which is checked.
  if ((last || spec_.copies_eager) && spec_.verifiable()) store(0, message.payload());
}

/// Returns whether `wanted` bytes of the stream have come. It copies only the burst's last message.
bool ThinWorker::take_stream_data(std::uint64_t wanted) {
  const std::uint64_t last_begins = (last_of_burst_ - 1) * spec_.size;
  while (stream_bytes_ < wanted) {
    const std::optional<ucp::StreamData> data = endpoint_.recv_stream_data();
    if (!data) return false;
    const std::uint64_t begins = std::exchange(stream_bytes_, stream_bytes_ + data->bytes().size());
    if (stream_bytes_ <= last_begins || !spec_.verifiable()) continue;
    const std::uint64_t from = std::max(begins, last_begins);
    store(from - last_begins, data->bytes().subspan(from - begins));
  }
  return true;
}

inline ucp::Request<ucp::TagInfo> ThinWorker::receive_tagged() {
  const ucp::Tag mask = spec_.any_tag ? 0 : ucp::exact_tag;
  if (spec_.unexpected)
    for (Spin spin(*this, Waits::progressing); !worker_.probe(data_tag, mask);) spin.once();
  return worker_.recv(into_, data_tag, mask);
}

template <class Pending>
void ThinWorker::await(Pending&& pending, Waits waits) {
  ucp::Status status = pending.status();
  if (status.ok()) return;
  for (Spin spin(*this, waits); status.pending(); status = pending.status()) spin.once();
  if (status.failed()) pending.wait();
}

void ThinWorker::spin_until(const std::function<bool()>& done, Waits waits) {
  // `done` may be a system call, which should not delay what the other side is timing.
  Spin spin(*this, waits);
  for (unsigned round = 0; (!spec_.sleeps && round % 1024 != 0) || !done(); ++round) spin.once();
}

template <class Loop>
void ThinWorker::with_operations(Loop loop) {
  const auto receive_tag = [this] { return receive_tagged(); };
  const auto send_stream = [this] { return endpoint_.send_stream(from_); };
  const auto nothing = [] { return arrival([] { return true; }); };
  const auto local_in = [this](const ucp::Memory& memory) {
    return ucp::Local{.memory = spec_.preregistered ? &memory : nullptr, .type = memory.type()};
  };
  const std::span<std::byte> source = source_.bytes().first(spec_.size);
  const std::span<std::byte> target = target_.bytes().first(spec_.size);
  const auto put = [&, local = local_in(source_)] {
    return endpoint_.put(source, remote_, key_, local);
  };
  const auto fetch = [&](ucp::AtomicOp op, std::uint64_t operand) {
    const ucp::Atomic atomic{.op = op, .operand = operand, .size = spec_.size};
    const std::span<std::byte> reply =
        source_.bytes().last(spec_.send_memory == ucp::MemoryType::host ? 0 : spec_.size);
    loop([&] { return Fetch(endpoint_.fetch(atomic, remote_, key_), reply); }, nothing);
  };
  switch (spec_.test->verb) {
    case Verb::tag:
      return loop([this] { return endpoint_.send(from_, data_tag); }, receive_tag);
    case Verb::tag_sync:
      return loop([this] { return endpoint_.send_sync(from_, data_tag); }, receive_tag);
    case Verb::stream:
      if (!spec_.stream_data)
        return loop(send_stream, [this] { return endpoint_.recv_stream(into_, ucp::Fill::all); });
      return loop(send_stream, [this] {
        return arrival(
            [this, wanted = ++awaited_ * spec_.size] { return take_stream_data(wanted); });
      });
    case Verb::active:
      return loop([this] { return endpoint_.send_active(active_id, header_, from_); },
                  [this] {
                    return arrival([this, count = ++awaited_] { return active_arrived_ >= count; });
                  });
    case Verb::put:
      if (spec_.test->shape == Test::Shape::flow) return loop(put, nothing);
      return loop(
          [&] {
            write_mark(source.back(), spec_.send_memory, std::byte{++sent_mark_});
            return put();
          },
          [&] {
            return arrival([&, mark = std::byte{++awaited_mark_}] {
              return read_mark(target.back(), spec_.receive_memory) == mark;
            });
          });
    case Verb::get:
      return loop(
          [&, local = local_in(target_)] { return endpoint_.get(target, remote_, key_, local); },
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
    if (sampler != nullptr) keep_window(sends, send);
    if (takes) keep_window(receipts, receive);
    if (sampler != nullptr) sampler->tick();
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

/// On a GPU the mark of a put may land before its other bytes, which are about to be checked.
void ThinWorker::finish_puts() {
  if (spec_.test->verb == Verb::put && !spec_.in_host_memory()) await(endpoint_.flush());
}

void ThinWorker::initiate(std::uint64_t iterations, Sampler& sampler) {
  last_of_burst_ = awaited_ + iterations;
  with_operations([&](auto send, auto receive) {
    if (spec_.test->shape == Test::Shape::flow) return flow(iterations, send, receive, &sampler);
    for (std::uint64_t i = 0; i < iterations; ++i) {
      auto sent = send();
      // Post the receive and read the clock while the message is in flight, where they cost
      // nothing.
      auto answer = receive();
      if (i != 0) sampler.tick();
      await(sent);
      await(answer, as_responder());
    }
    sampler.tick();
    finish_puts();
  });
}

void ThinWorker::respond(std::uint64_t iterations) {
  last_of_burst_ = awaited_ + iterations;
  with_operations([&](auto send, auto receive) {
    if (spec_.test->shape == Test::Shape::flow) return flow(iterations, send, receive, nullptr);
    await(receive(), as_responder());
    for (std::uint64_t i = 1; i < iterations; ++i) {
      auto sent = send();
      auto next = receive();
      await(sent);
      await(next, as_responder());
    }
    await(send());
    finish_puts();
  });
}

void ThinWorker::prepare() {
  if (!spec_.verifiable()) return;
  data_.load(Side::local, source_.bytes().first(data_.extent));
  Workload::clear(Side::remote, target_.bytes().first(data_.extent));
  operand_ = 0;
  if (spec_.test->is_atomic()) std::memcpy(&operand_, data_.payload.data(), spec_.size);
}

bool ThinWorker::receives() const {
  return self_.role == Role::both || spec_.test->shape == Test::Shape::ping_pong ||
         (self_.role == Role::client) == (spec_.test->verb == Verb::get);
}

void ThinWorker::verify(std::uint64_t iterations) const {
  if (header_damaged_) throw Error(errc::io_error, "wrong data: in an active message's header");
  if (!spec_.verifiable() || !receives()) return;
  const Verb verb = spec_.test->verb;
  if (verb != Verb::add && verb != Verb::fetch_add)
    return data_.check(Side::remote, target_.bytes().first(data_.extent));
  std::uint64_t sum = 0;
  device::copy(std::as_writable_bytes(std::span(&sum, 1)).first(spec_.size),
               target_.bytes().first(spec_.size));
  if (sum != (spec_.size == 4 ? iterations & UINT32_MAX : iterations))
    throw make_error(errc::io_error, "wrong data: {} additions of 1 gave {}", iterations, sum);
}

}  // namespace farpoint::tools::perf
