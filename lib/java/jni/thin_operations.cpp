// The native methods of io.farpoint.ucp.Jni that post operations.

#include <algorithm>

#include "worker_state.hpp"

namespace farpoint::java::thin {
namespace {

// The order is that of Jni.Verb.
enum class Verb {
  send,
  send_sync,
  send_reply,
  recv,
  recv_claimed,
  send_stream,
  recv_some,
  recv_all,
  recv_active
};

// The order is that of Jni.Route.
enum class Route { endpoint, reply_endpoint, message };

/// Returns what is known of a buffer's memory. `memory` is the handle of a Memory, or 0.
ucp::Local local(const WorkerState& state, jlong memory, bool is_byte_buffer) {
  return {.memory = memory != 0 ? &unbox<ucp::Memory>(memory) : nullptr,
          .type = is_byte_buffer ? state.buffer_type : ucp::MemoryType::detect};
}

template <class Result>
Result described(auto&& view, ucp::Local facts) {
  return facts.memory != nullptr ? Result(view, *facts.memory) : Result(view, facts.type);
}

/// The rest of `track`, for a request that is pending or has failed.
template <class T>
[[gnu::noinline]] jint settle(WorkerState& state, jint slot, ucp::Request<T>& request) {
  if (request.status().pending()) {
    if constexpr (std::is_same_v<T, ucp::TagInfo>) {
      state.stop_polling_receive();
      state.newest_receive.emplace(std::move(request));
      state.newest_slot = slot;
    } else {
      state.report_later(slot, request);
    }
    return -1;
  }
  try {
    request.wait();
  } catch (const Error& error) {
    state.last_error = error.what();
  }
  return request.status().error().value();
}

/// Returns 0 if the request has succeeded, its error code, or -1 if an event will report it later.
template <class T>
[[gnu::always_inline]] inline jint track(WorkerState& state, jint slot, ucp::Request<T>&& request) {
  if (!request.status().ok()) return settle(state, slot, request);
  if constexpr (std::is_void_v<T>) {
    state.report_now(0);
  } else {
    state.report_now(request.wait());
  }
  return 0;
}

}  // namespace

void add_operations(const Natives& natives) {
  // This adds a buffer to the slot's iovec list, which `transfer` uses if its size is negative.
  natives.add("gather", [](WorkerState& state, jint slot, jint index, Buffer buffer, jlong size) {
    auto& pieces = state.slot(slot).pieces;
    pieces.resize(index);
    pieces.push_back({buffer.bytes(0, size).data(), static_cast<std::size_t>(size)});
  });
  natives.add("put",
              [](WorkerState& state, jint slot, ucp::Endpoint& ep, Buffer buffer, jlong offset,
                 jlong size, jlong memory, jlong address, ucp::RemoteKey& key) {
                return track(state, slot,
                             ep.put(buffer.bytes(offset, size), address, key,
                                    local(state, memory, buffer.object != nullptr)));
              });
  natives.add("get",
              [](WorkerState& state, jint slot, ucp::Endpoint& ep, Buffer buffer, jlong offset,
                 jlong size, jlong memory, jlong address, ucp::RemoteKey& key) {
                return track(state, slot,
                             ep.get(buffer.bytes(offset, size), address, key,
                                    local(state, memory, buffer.object != nullptr)));
              });
  natives.add("transfer", [](WorkerState& state, jint slot, jint verb, jlong object, Buffer buffer,
                             jlong offset, jlong size, jlong memory, jlong tag, jlong mask) {
    const auto bytes = buffer.bytes(offset, std::max<jlong>(size, 0));
    const ucp::Local facts = local(state, memory, buffer.object != nullptr || size < 0);
    const auto into = [&]() __attribute__((always_inline)) {
      return size < 0 ? described<ucp::Buffer>(state.slot(slot).pieces, facts)
                      : described<ucp::Buffer>(bytes, facts);
    };
    const auto from = [&]() __attribute__((always_inline)) {
      return size < 0 ? described<ucp::ConstBuffer>(state.slot(slot).pieces, facts)
                      : described<ucp::ConstBuffer>(bytes, facts);
    };
    const auto ep = [&]() -> auto& { return unbox<ucp::Endpoint>(object); };
    switch (static_cast<Verb>(verb)) {
      case Verb::send:
        return track(state, slot, ep().send(from(), tag));
      case Verb::send_sync:
        return track(state, slot, ep().send_sync(from(), tag));
      case Verb::send_reply:
        return track(state, slot, unbox<Reply>(object).endpoint.send(from(), tag));
      case Verb::recv:
        return track(state, slot, state.worker.recv(into(), tag, mask));
      case Verb::recv_claimed:
        return track(state, slot, unbox<ucp::TagMessage>(object).recv(into()));
      case Verb::send_stream:
        return track(state, slot, ep().send_stream(from()));
      case Verb::recv_some:
        return track(state, slot, ep().recv_stream(into(), ucp::Fill::some));
      case Verb::recv_all:
        return track(state, slot, ep().recv_stream(into(), ucp::Fill::all));
      case Verb::recv_active:
        break;
    }
    ucp::ActiveMessage& message = active(object);
    if (message.rendezvous()) return track(state, slot, message.recv(into()));
    if (bytes.size() < message.size()) {
      state.last_error = "the active message is longer than the buffer";
      return static_cast<jint>(errc::truncated);
    }
    std::ranges::copy(message.payload(), bytes.begin());
    state.report_now(message.size());
    return 0;
  });
  natives.add("sendActive", [](WorkerState& state, jint slot, jint route, jlong object, jint id,
                               ByteArray header, Buffer buffer, jlong offset, jlong size,
                               jlong memory, jint protocol, bool allow_reply) {
    const auto head = std::as_bytes(std::span(state.slot(slot).header = std::move(header.text)));
    const auto payload = described<ucp::ConstBuffer>(
        buffer.bytes(offset, size), local(state, memory, buffer.object != nullptr));
    const ucp::ActiveOptions options{static_cast<ucp::Protocol>(protocol), allow_reply};
    const auto send = [&](const auto& endpoint) {
      return track(state, slot, endpoint.send_active(id, head, payload, options));
    };
    switch (static_cast<Route>(route)) {
      case Route::endpoint:
        return send(unbox<ucp::Endpoint>(object));
      case Route::reply_endpoint:
        return send(unbox<Reply>(object).endpoint);
      case Route::message:
        break;
    }
    return track(state, slot, active(object).reply(id, head, payload, options));
  });
  natives.add("atomic", [](WorkerState& state, jint slot, ucp::Endpoint& ep, bool fetch, jint op,
                           std::size_t size, std::uint64_t operand, std::uint64_t expected,
                           jlong address, ucp::RemoteKey& key) {
    const ucp::Atomic atomic{static_cast<ucp::AtomicOp>(op), operand, expected, size};
    return fetch ? track(state, slot, ep.fetch(atomic, address, key))
                 : track(state, slot, ep.apply(atomic, address, key));
  });
  natives.add("flush", [](WorkerState& state, jint slot, jlong ep) {
    return track(state, slot, ep != 0 ? unbox<ucp::Endpoint>(ep).flush() : state.worker.flush());
  });
  natives.add("close", [](WorkerState& state, jint slot, ucp::Endpoint& ep, bool force) {
    return track(state, slot, ep.close(force ? ucp::CloseMode::force : ucp::CloseMode::graceful));
  });
  natives.add("cancel", [](WorkerState& state, jint slot) {
    state.stop_polling_receive();
    state.slot(slot).receive.cancel();
  });
}

}  // namespace farpoint::java::thin
