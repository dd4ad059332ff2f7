// The native methods of io.farpoint.ucp.Jni that post operations.

#include <algorithm>

#include "worker_state.hpp"

namespace farpoint::java::thin {
namespace {

// The order is that of Jni.Verb.
enum class Verb {
  put,
  get,
  send,
  send_sync,
  recv,
  recv_claimed,
  send_stream,
  recv_some,
  recv_all,
  recv_active
};

/// Returns 0 if the request has succeeded, its error code, or -1 if an event will report it later.
template <class T>
jint track(WorkerState& state, jint slot, ucp::Request<T>&& request) {
  if (request.status().pending()) {
    request.then([&state, slot](std::error_code error, auto... value) {
      state.events.push_back(completion(slot, error.value(), value...));
    });
    if constexpr (std::is_same_v<T, ucp::TagInfo>) state.slot(slot).receive = std::move(request);
    return -1;
  }
  try {
    if constexpr (std::is_void_v<T>) {
      request.wait();
      state.shared_events[0] = completion(slot, 0);
    } else {
      state.shared_events[0] = completion(slot, 0, request.wait());
    }
    return 0;
  } catch (const Error& error) {
    state.last_error = error.what();
    return error.code().value();
  }
}

}  // namespace

void add_operations(const Natives& natives) {
  // This adds a buffer to the slot's iovec list, which `transfer` uses if its size is negative.
  natives.add("gather", [](WorkerState& state, jint slot, jint index, Buffer buffer, jlong size) {
    auto& pieces = state.slot(slot).pieces;
    pieces.resize(index);
    pieces.push_back({buffer.bytes(0, size).data(), static_cast<std::size_t>(size)});
  });
  // `first` and `second` are a remote address and a key, or a tag and a mask.
  natives.add("transfer", [](WorkerState& state, jint slot, jint verb, jlong object, Buffer buffer,
                             jlong offset, jlong size, jlong first, jlong second) {
    const auto bytes = buffer.bytes(offset, std::max<jlong>(size, 0));
    const auto into = [&] {
      return size < 0 ? ucp::Buffer(state.slot(slot).pieces) : ucp::Buffer(bytes);
    };
    const auto from = [&] {
      return size < 0 ? ucp::ConstBuffer(state.slot(slot).pieces) : ucp::ConstBuffer(bytes);
    };
    const auto ep = [&]() -> auto& { return unbox<ucp::Endpoint>(object); };
    switch (static_cast<Verb>(verb)) {
      case Verb::put:
        return track(state, slot, ep().put(bytes, first, unbox<ucp::RemoteKey>(second)));
      case Verb::get:
        return track(state, slot, ep().get(bytes, first, unbox<ucp::RemoteKey>(second)));
      case Verb::send:
        return track(state, slot, ep().send(from(), first));
      case Verb::send_sync:
        return track(state, slot, ep().send_sync(from(), first));
      case Verb::recv:
        return track(state, slot, state.worker.recv(into(), first, second));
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
    state.shared_events[0] = completion(slot, 0, message.size());
    return 0;
  });
  // If `endpoint` is 0, this replies to `message`.
  natives.add("sendActive", [](WorkerState& state, jint slot, jlong endpoint, jlong message,
                               jint id, ByteArray header, Buffer buffer, jlong offset, jlong size,
                               jint protocol, bool allow_reply) {
    const auto head = std::as_bytes(std::span(state.slot(slot).header = std::move(header.text)));
    const auto payload = buffer.bytes(offset, size);
    const ucp::ActiveOptions options{static_cast<ucp::Protocol>(protocol), allow_reply};
    return track(state, slot,
                 endpoint != 0
                     ? unbox<ucp::Endpoint>(endpoint).send_active(id, head, payload, options)
                     : active(message).reply(id, head, payload, options));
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
  natives.add("cancel", [](WorkerState& state, jint slot) { state.slot(slot).receive.cancel(); });
}

}  // namespace farpoint::java::thin
