// A transfer that the mapped path can finish during the call takes no lock. Any other becomes an
// Operation, and is posted to its link's Pipeline.

#include "base/format.hpp"
#include "base/text.hpp"
#include "farpoint/transfer/limits.hpp"
#include "node/checks.hpp"

namespace farpoint {
namespace detail {
namespace {

using Kind = Operation::Kind;
using Handle = std::shared_ptr<EndpointHandle>;

constexpr Duration interruption_interval = std::chrono::milliseconds(20);

template <class T = void>
std::shared_ptr<OperationRequest<T>> make_operation(const Handle& handle, Kind kind,
                                                    std::optional<Duration> timeout) {
  return std::allocate_shared<OperationRequest<T>>(Recycler<OperationRequest<T>>(),
                                                   handle->state->link->pipeline(), kind,
                                                   handle->core->timeout(timeout));
}

/// Posts the operation. Blocks while the link's queue is full, and times out if it stops moving.
void submit(const Handle& handle, Operation& operation, std::shared_ptr<State> state) {
  Reactor& reactor = handle->core->reactor();
  Link& link = *handle->state->link;
  Pipeline& pipeline = link.pipeline();
  for (Deadline since = Deadline::max();;) {
    std::shared_ptr<State> room;
    Duration patience;
    {
      const Reactor::Change change(reactor);
      link.check_alive();
      if (reactor.closed()) [[unlikely]]
        state->error = node_closed_error();
      // A fence never blocks, so repeated fences must not fill the queue.
      if (operation.kind() == Kind::fence && handle->state->ends_in_fence()) return;
      if (!state->error && operation.kind() != Kind::fence) room = pipeline.congestion();
      since = std::min(since, reactor.now());
      patience = operation.timeout() - (reactor.now() - std::max(since, pipeline.progressed()));
      if (room && patience <= Duration::zero()) {
        state->error = make_error(errc::timed_out,
                                  "the queue to {} stayed full for {}; it is stopped, or does not "
                                  "read what it has been sent",
                                  link.name(), format_duration(operation.timeout()));
      }
      if (!room || state->error) {
        pipeline.post(operation, std::move(state), handle->state);
        return;
      }
    }
    reactor.wait(*room, deadline_after(std::min(patience, interruption_interval)));
    if (handle->core->interrupted())
      state->error = Error(errc::cancelled, "the call was interrupted while its link was full");
  }
}

/// Makes an operation, lets `describe` fill it in, and posts it.
template <class T = void, class Describe>
Request<T> post(const Handle& handle, Kind kind, std::optional<Duration> timeout,
                Describe describe) {
  return within_memory([&] {
    auto request = make_operation<T>(handle, kind, timeout);
    describe(request->operation());
    submit(handle, request->operation(), request);
    return make_request<T>(handle, handle->core->reactor(), std::move(request));
  });
}

/// A program that has run out of memory must still be able to wait until its buffers are free.
Request<> post_barrier(const Handle& handle, Kind kind, std::optional<Duration> timeout) try {
  const UseReserve reserve;
  auto request = make_operation(handle, kind, timeout);
  submit(handle, request->operation(), request);
  return make_request<void>(handle, handle->core->reactor(), std::move(request));
} catch (const std::bad_alloc&) {
  throw_out_of_memory();
}

template <class T = void>
[[gnu::always_inline]] inline Request<T> finished(const Handle& handle,
                                                  typename Slot<T>::value_type value = {},
                                                  InCall in_call = {}) {
  return {std::shared_ptr<Driver>(handle, &handle->core->reactor()), std::in_place, value, in_call};
}

Request<> post_notification(const Handle& handle, std::string_view payload,
                            std::optional<Duration> timeout, const Report& report) {
  return post(handle, Kind::notify, timeout, [&](Operation& operation) {
    operation.set_report(report);
    if (const auto error = check_notification(payload)) {
      operation.fail(*error);
    } else {
      operation.set_notification(payload);
    }
  });
}

/// Whether a transfer may be copied during the call. No transfer may overtake a fence, and one with
/// a notification may not overtake an unreported failure, or any operation but a notification.
[[gnu::always_inline]] inline bool may_copy_now(const EndpointState& endpoint, std::uint64_t bytes,
                                                const TransferOptions& options) {
  return bytes <= mapped_slice && options.after.kind == GpuWork::Kind::none && options.grant == 0 &&
         (options.notify
              ? endpoint.only_notifies() && options.notify->size() <= limits::notification_size
              : endpoint.unfenced());
}

[[gnu::noinline]] Request<> notify_after_copy(const Handle& handle, const TransferOptions& options,
                                              InCall copy) {
  return post_notification(handle, *options.notify, options.timeout, copy.report());
}

[[gnu::always_inline]] inline Request<> finish_mapped_copy(const Handle& handle,
                                                           const TransferOptions& options,
                                                           std::uint64_t bytes, std::size_t blocks,
                                                           Duration time) {
  const InCall copy{static_cast<std::uint32_t>(bytes), static_cast<std::uint32_t>(blocks), time};
  return options.notify ? notify_after_copy(handle, options, copy) : finished(handle, {}, copy);
}

/// Copies of this size take so long that reading the clock adds nothing to speak of.
constexpr std::uint64_t timed_copy_size = std::uint64_t{64} << 10U;

constexpr Duration copy_refused(-1);

template <class Copy>
[[gnu::noinline]] Duration copy_timed(Import& import, std::uint64_t bytes, Copy copy) {
  const bool is_long = bytes >= timed_copy_size;
  const unsigned sampled = import.gate.take_sample();
  const Deadline start = Clock::now();
  if (!copy()) return copy_refused;
  const Duration time = Clock::now() - start;
  import.copy_times.add(time, is_long ? 1 : sampled);
  return is_long ? time : Duration();
}

/// Makes a copy through a mapping, which the statistics count for `import`. Returns the time for
/// its Report, or `copy_refused`: an optional would go through memory, and add a fifth to a short
/// put.
template <class Copy>
[[gnu::always_inline]] inline Duration copy_in_call(Import& import, std::uint64_t bytes,
                                                    Copy copy) {
  if (bytes >= timed_copy_size || import.gate.sample_due()) [[unlikely]]
    return copy_timed(import, bytes, copy);
  return copy() ? Duration() : copy_refused;
}

/// The Report of a transfer that has been described.
Report report_of(const Operation& operation, std::size_t blocks) {
  return {operation.bytes(), blocks,
          blocks == 0 ? Path::automatic : operation.runs().front().path()};
}

Kind kind_of(Direction direction) { return direction == Direction::put ? Kind::put : Kind::get; }

[[gnu::noinline]] std::optional<Error> wait_for(Operation& operation, const GpuWork& work) try {
  operation.set_event(work.kind == GpuWork::Kind::event ? device::Event::borrow(work.handle)
                                                        : device::Event::after_stream(work.handle));
  return std::nullopt;
} catch (const Error& error) {
  return error;
}

/// Gives a transfer the error of its checks, or else its notification. Returns whether it may run.
bool admit(Operation& operation, const TransferOptions& options, std::optional<Error> error) {
  operation.set_grant(options.grant);
  if (!error) error = check_notification(options.notify);
  if (!error && options.after.kind != GpuWork::Kind::none)
    error = wait_for(operation, options.after);
  if (error) {
    operation.fail(*error);
  } else if (options.notify) {
    operation.set_notification(*options.notify);
  }
  return !error;
}

/// Whether a transfer may share an Operation with others.
bool is_short_put(Direction direction, const Block& block, const TransferOptions& options) {
  return direction == Direction::put && block.length != 0 &&
         block.length <= Operation::longest_copied && !options.notify && options.grant == 0 &&
         options.after.kind == GpuWork::Kind::none;
}

/// The owner of a file or a GPU can refuse one block, which would stop the others with it.
bool takes_gathered_puts(const Import& import) {
  return import.path == Path::carried && !import.segment.file &&
         !is_device_location(import.segment.location);
}

/// Reading the clock would take a third of this call. It leaves nothing new to be sent or timed, so
/// it needs no Change.
[[gnu::noinline, gnu::flatten]] std::shared_ptr<Result<void>> gather(const EndpointHandle& handle,
                                                                     const Block& block,
                                                                     const Import& import,
                                                                     Duration timeout) {
  return within_memory([&]() -> std::shared_ptr<Result<void>> {
    Reactor& reactor = handle.core->reactor();
    const Reactor::Lock lock(reactor);
    if (!reactor.now_is_recent()) return nullptr;
    return std::static_pointer_cast<Result<void>>(
        handle.state->link->pipeline().gather(*handle.state, block, import, timeout));
  });
}

// Kept out of `transfer`, whose copy through a mapping takes only tens of nanoseconds.
[[gnu::noinline]] Request<> post_block(const Handle& handle, Direction direction, Block block,
                                       const RemoteHandle* remote, std::shared_ptr<Region> region,
                                       const TransferOptions& options) {
  return post(handle, kind_of(direction), options.timeout, [&](Operation& operation) {
    std::optional<Error> error =
        check_block(*handle->state->link, remote, block.offset, block.length, direction);
    if (region && !region->holds({block.local, block.length}))
      error = outside_region(*region, block.length);
    if (!admit(operation, options, std::move(error))) return;
    const auto [import, offset] = remote->locate(block.offset);
    if (!(region && region->on_device()) && is_short_put(direction, block, options) &&
        takes_gathered_puts(import))
      operation.allow_gathering();
    operation.set_block({block.local, offset, block.length}, remote->share(import),
                        std::move(region));
    operation.set_report(report_of(operation, block.length == 0 ? 0 : 1));
  });
}

/// `region` is null for host memory that is not registered.
[[gnu::always_inline]] inline Request<> transfer(const Handle& handle, Direction direction,
                                                 std::span<const std::byte> local,
                                                 const std::shared_ptr<Region>& region,
                                                 const RemoteAddress& address,
                                                 const TransferOptions& options) {
  auto* const bytes = const_cast<std::byte*>(local.data());
  const RemoteHandle* const remote = Handles::pointer_of(address).get();
  const EndpointState& endpoint = *handle->state;
  if (remote != nullptr && !(region && region->on_device())) [[likely]] {
    const RemoteHandle::Place place = remote->locate(address.offset());
    const Block block{bytes, place.offset, local.size()};
    if (place.import.mapped_for_cpu() && may_copy_now(endpoint, block.length, options) &&
        is_valid_access(*endpoint.link, place.import, block.offset, block.length, direction))
        [[likely]] {
      const auto copy =
          [ import = &place.import, direction, block ]() __attribute__((always_inline)) {
        return copy_mapped(*import, direction, block);
      };
      if (const Duration time = copy_in_call(place.import, block.length, copy);
          time != copy_refused) [[likely]]
        return finish_mapped_copy(handle, options, block.length, block.length == 0 ? 0 : 1, time);
    } else if (endpoint.gathers() && is_short_put(direction, block, options) &&
               is_valid_access(*endpoint.link, place.import, block.offset, block.length,
                               direction)) {
      if (auto state = gather(*handle, block, place.import, handle->core->timeout(options.timeout)))
        return make_request(handle, handle->core->reactor(), std::move(state));
    }
  }
  return post_block(handle, direction, {bytes, address.offset(), local.size()}, remote, region,
                    options);
}

// The compiler takes a path behind so many conditions for a rare one, and would inline none of it.
[[gnu::flatten]] Request<> transfer(const Handle& handle, Direction direction,
                                    std::span<const std::byte> local, const RemoteAddress& address,
                                    const TransferOptions& options) {
  return transfer(handle, direction, local, handle->core->device_ranges().find(local), address,
                  options);
}

Request<> transfer(const Handle& handle, Direction direction, const MemoryHandle& memory,
                   std::uint64_t offset, std::size_t size, const RemoteAddress& address,
                   const TransferOptions& options) {
  const auto [region, inside] = memory.locate(offset);
  const RemoteHandle* const remote = Handles::pointer_of(address).get();
  std::optional<Error> error = remote != nullptr ? check_same_node(memory, *remote) : std::nullopt;
  if (!within(inside, size, region->bytes().size())) error = outside_region(*region, size);
  if (direction == Direction::get && memory.access == Access::read_only)
    error = read_only_destination();
  if (error) {
    return post(handle, kind_of(direction), options.timeout,
                [&](Operation& operation) { admit(operation, options, std::move(error)); });
  }
  return transfer(handle, direction, region->bytes().subspan(inside, size), region, address,
                  options);
}

bool copy_batch_mapped(const Blocks& blocks, Direction direction) {
  const auto ready = [](const Run& run) {
    return run.path() == Path::mapped && run.import->mapped_for_cpu() && run.import->gate.is_open();
  };
  if (!std::ranges::all_of(blocks.runs, ready)) return false;
  unsigned uncounted = 1;
  for (Cursor cursor(blocks.blocks, blocks.runs); !cursor.at_end();) {
    if (!copy_mapped(cursor, direction, std::exchange(uncounted, 0))) return false;
  }
  return true;
}

Request<> transfer(const Handle& handle, Direction direction, const Batch& batch,
                   const TransferOptions& options) {
  const std::shared_ptr<Blocks>& blocks = Handles::blocks(batch);
  std::optional<Error> error =
      blocks ? check_blocks(*handle->state->link, *blocks, direction) : std::nullopt;
  if (!error && blocks && options.grant != 0) error = check_one_segment(*blocks);
  if (!error && batch.size() != 0 && may_copy_now(*handle->state, blocks->bytes, options)) {
    const auto copy = [&] { return copy_batch_mapped(*blocks, direction); };
    if (const Duration time = copy_in_call(*blocks->runs.front().import, blocks->bytes, copy);
        time != copy_refused)
      return finish_mapped_copy(handle, options, blocks->bytes, batch.size(), time);
  }
  return post(handle, kind_of(direction), options.timeout, [&](Operation& operation) {
    if (!admit(operation, options, std::move(error)) || !blocks) return;
    blocks->posted.set();
    operation.set_blocks(blocks);
    operation.set_report(report_of(operation, batch.size()));
  });
}

const Handle& handle_of(const Endpoint& endpoint) {
  Handles::of(endpoint);
  return Handles::pointer_of(endpoint);
}

}  // namespace
}  // namespace detail

using detail::Direction;
using detail::finished;
using detail::handle_of;
using detail::Handles;
using detail::Kind;
using detail::Operation;
using detail::post;
using detail::post_barrier;
using detail::post_notification;
using detail::transfer;

Request<> Endpoint::put(std::span<const std::byte> from, const RemoteAddress& to,
                        const TransferOptions& options) const {
  return transfer(handle_of(*this), Direction::put, from, to, options);
}

Request<> Endpoint::put(const Memory& from, std::uint64_t offset, std::size_t size,
                        const RemoteAddress& to, const TransferOptions& options) const {
  return transfer(handle_of(*this), Direction::put, Handles::of(from), offset, size, to, options);
}

Request<> Endpoint::put(const Batch& batch, const TransferOptions& options) const {
  return transfer(handle_of(*this), Direction::put, batch, options);
}

Request<> Endpoint::get(std::span<std::byte> into, const RemoteAddress& from,
                        const TransferOptions& options) const {
  return transfer(handle_of(*this), Direction::get, into, from, options);
}

Request<> Endpoint::get(const Memory& into, std::uint64_t offset, std::size_t size,
                        const RemoteAddress& from, const TransferOptions& options) const {
  return transfer(handle_of(*this), Direction::get, Handles::of(into), offset, size, from, options);
}

Request<> Endpoint::get(const Batch& batch, const TransferOptions& options) const {
  return transfer(handle_of(*this), Direction::get, batch, options);
}

template <Word T>
Request<T> Endpoint::atomic(detail::AtomicOp op, const RemoteAddress& at, T value, T expected,
                            const OperationOptions& options) const {
  const detail::EndpointState& endpoint = *Handles::of(*this).state;
  const detail::RemoteHandle* const remote = Handles::pointer_of(at).get();
  const detail::Operands operands{value, expected, op, sizeof(T)};
  std::uint64_t previous = 0;
  // A mapping starts on a page boundary, so an aligned offset is an aligned address.
  if (remote != nullptr) {
    const detail::RemoteHandle::Place place = remote->locate(at.offset());
    const auto apply = [&]() __attribute__((always_inline)) {
      return atomic_mapped(place.import, place.offset, operands, previous, 1);
    };
    if (atomic_path(place.import) == Path::mapped && endpoint.unfenced() &&
        place.offset % sizeof(T) == 0 &&
        is_valid_access(*endpoint.link, place.import, place.offset, sizeof(T), Direction::put) &&
        detail::copy_in_call(place.import, sizeof(T), apply) != detail::copy_refused)
      return finished<T>(handle_, static_cast<T>(previous), {sizeof(T), 1});
  }
  return post<T>(handle_, Kind::atomic, options.timeout, [&](Operation& operation) {
    if (const auto error = check_atomic(*endpoint.link, remote, at.offset(), sizeof(T))) {
      operation.fail(*error);
    } else {
      const auto [import, offset] = remote->locate(at.offset());
      operation.set_atomic(remote->share(import), offset, operands);
      operation.set_report({sizeof(T), 1, atomic_path(import)});
    }
  });
}

template Request<std::uint32_t> Endpoint::atomic(detail::AtomicOp, const RemoteAddress&,
                                                 std::uint32_t, std::uint32_t,
                                                 const OperationOptions&) const;
template Request<std::uint64_t> Endpoint::atomic(detail::AtomicOp, const RemoteAddress&,
                                                 std::uint64_t, std::uint64_t,
                                                 const OperationOptions&) const;

void Endpoint::fence() const {
  if (!Handles::of(*this).state->quiet()) post_barrier(handle_, Kind::fence, {});
}

Request<> Endpoint::flush(const OperationOptions& options) const {
  const detail::EndpointState& endpoint = *Handles::of(*this).state;
  if (endpoint.quiet() && endpoint.link->alive()) return finished(handle_);
  return post_barrier(handle_, Kind::flush, options.timeout);
}

Request<> Endpoint::close(const OperationOptions& options) const {
  return post_barrier(handle_of(*this), Kind::close, options.timeout);
}

Request<> Endpoint::notify(std::string_view payload, const OperationOptions& options) const {
  return post_notification(handle_of(*this), payload, options.timeout,
                           {.bytes = payload.size(), .path = Path::carried});
}

Request<> Endpoint::send(std::uint64_t tag, std::span<const std::byte> message,
                         const OperationOptions& options) const {
  return post(handle_of(*this), Kind::send, options.timeout, [&](Operation& operation) {
    if (handle_->core->device_ranges().find(message)) {
      operation.fail(
          Error(errc::unsupported, "a message cannot be sent from device memory; use put or get"));
    } else {
      operation.set_message(tag, message);
      operation.set_report({.bytes = message.size(), .path = Path::carried});
    }
  });
}

const Peer& Endpoint::peer() const { return Handles::of(*this).state->link->peer(); }

std::error_code Endpoint::status() const {
  const detail::EndpointState& endpoint = *Handles::of(*this).state;
  if (endpoint.closed()) return errc::closed;
  if (endpoint.link->alive()) return {};
  const detail::Reactor::Change change(handle_->core->reactor(), detail::Reactor::Then::leave);
  endpoint.link->check_alive();
  return endpoint.link->failure()->code();
}

}  // namespace farpoint
