// The native methods of io.farpoint.ucp.Jni that post.

#include <algorithm>

#include "port.hpp"

namespace farpoint::java::thin {
namespace {

// In the order of Jni.Verb.
enum class Verb : jint {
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

/// 0 if the operation has succeeded, an error's code, or -1 if an event will tell.
template <class T>
jint follow(Port& port, jint slot, ucp::Request<T>&& request) {
  if (request.status().pending()) {
    request.then([&port, slot](std::error_code error, auto... value) {
      port.events.push_back(ended(slot, error.value(), value...));
    });
    if constexpr (std::is_same_v<T, ucp::TagInfo>) port.slot(slot).receive = std::move(request);
    return -1;
  }
  try {
    if constexpr (std::is_void_v<T>) {
      request.wait();
      port.mailbox[0] = ended(slot, 0);
    } else {
      port.mailbox[0] = ended(slot, 0, request.wait());
    }
    return 0;
  } catch (const Error& error) {
    port.refusal = error.what();
    return error.code().value();
  }
}

}  // namespace

/// Adds to the list that `transfer` uses when its size is negative.
FARPOINT_NATIVE(void, ucp_Jni_gather, jlong port, jint slot, jint index, jobject buffer,
                jlong offset, jlong size) {
  guarded(env, [&] {
    auto& pieces = from_java<Port>(port).slot(slot).pieces;
    const auto bytes = bytes_of(env, buffer, offset, size);
    pieces.resize(index);
    pieces.push_back({bytes.data(), bytes.size()});
  });
}

/// `first` and `second` are an address and a key, or a tag and a mask.
FARPOINT_NATIVE(jint, ucp_Jni_transfer, jlong pointer, jint slot, jint verb, jlong object,
                jobject buffer, jlong offset, jlong size, jlong first, jlong second) {
  return guarded(env, [&]() -> jint {
    Port& port = from_java<Port>(pointer);
    const auto bytes = bytes_of(env, buffer, offset, std::max<jlong>(size, 0));
    const auto into = [&] {
      return size < 0 ? ucp::Buffer(port.slot(slot).pieces) : ucp::Buffer(bytes);
    };
    const auto from = [&] {
      return size < 0 ? ucp::ConstBuffer(port.slot(slot).pieces) : ucp::ConstBuffer(bytes);
    };
    const auto endpoint = [&]() -> auto& { return unbox<ucp::Endpoint>(object); };
    switch (static_cast<Verb>(verb)) {
      case Verb::put:
        return follow(port, slot, endpoint().put(bytes, first, unbox<ucp::RemoteKey>(second)));
      case Verb::get:
        return follow(port, slot, endpoint().get(bytes, first, unbox<ucp::RemoteKey>(second)));
      case Verb::send:
        return follow(port, slot, endpoint().send(from(), first));
      case Verb::send_sync:
        return follow(port, slot, endpoint().send_sync(from(), first));
      case Verb::recv:
        return follow(port, slot, port.worker.recv(into(), first, second));
      case Verb::recv_claimed:
        return follow(port, slot, unbox<ucp::TagMessage>(object).recv(into()));
      case Verb::send_stream:
        return follow(port, slot, endpoint().send_stream(from()));
      case Verb::recv_some:
        return follow(port, slot, endpoint().recv_stream(into(), ucp::Fill::some));
      case Verb::recv_all:
        return follow(port, slot, endpoint().recv_stream(into(), ucp::Fill::all));
      case Verb::recv_active:
        break;
    }
    ucp::ActiveMessage& message = active(object);
    if (message.rendezvous()) return follow(port, slot, message.recv(into()));
    if (bytes.size() < message.size()) {
      port.refusal = "the active message is longer than the buffer";
      return static_cast<jint>(errc::truncated);
    }
    std::ranges::copy(message.payload(), bytes.begin());
    port.mailbox[0] = ended(slot, 0, message.size());
    return 0;
  });
}

/// Through `endpoint`, or without one as the reply to `message`.
FARPOINT_NATIVE(jint, ucp_Jni_sendActive, jlong pointer, jint slot, jlong endpoint, jlong message,
                jint id, jbyteArray header, jobject buffer, jlong offset, jlong size, jint protocol,
                jboolean allow_reply) {
  return guarded(env, [&] {
    Port& port = from_java<Port>(pointer);
    const auto head = std::as_bytes(std::span(port.slot(slot).header = text_of(env, header)));
    const auto payload = bytes_of(env, buffer, offset, size);
    const ucp::ActiveOptions options{static_cast<ucp::Protocol>(protocol), allow_reply != 0};
    return follow(port, slot,
                  endpoint != 0
                      ? unbox<ucp::Endpoint>(endpoint).send_active(id, head, payload, options)
                      : active(message).reply(id, head, payload, options));
  });
}

FARPOINT_NATIVE(jint, ucp_Jni_atomic, jlong pointer, jint slot, jlong endpoint, jboolean fetch,
                jint op, jint size, jlong operand, jlong expected, jlong address, jlong key) {
  return guarded(env, [&] {
    Port& port = from_java<Port>(pointer);
    const ucp::Atomic atomic{static_cast<ucp::AtomicOp>(op), static_cast<std::uint64_t>(operand),
                             static_cast<std::uint64_t>(expected), static_cast<std::size_t>(size)};
    const auto& through = unbox<ucp::Endpoint>(endpoint);
    const auto& remote = unbox<ucp::RemoteKey>(key);
    return fetch ? follow(port, slot, through.fetch(atomic, address, remote))
                 : follow(port, slot, through.apply(atomic, address, remote));
  });
}

/// Without an endpoint, the whole worker's.
FARPOINT_NATIVE(jint, ucp_Jni_flush, jlong pointer, jint slot, jlong endpoint) {
  return guarded(env, [&] {
    Port& port = from_java<Port>(pointer);
    return follow(port, slot,
                  endpoint != 0 ? unbox<ucp::Endpoint>(endpoint).flush() : port.worker.flush());
  });
}

FARPOINT_NATIVE(jint, ucp_Jni_close, jlong port, jint slot, jlong endpoint, jboolean force) {
  return guarded(env, [&] {
    const auto mode = force ? ucp::CloseMode::force : ucp::CloseMode::graceful;
    return follow(from_java<Port>(port), slot, unbox<ucp::Endpoint>(endpoint).close(mode));
  });
}

FARPOINT_NATIVE(void, ucp_Jni_cancel, jlong port, jint slot) {
  guarded(env, [&] { from_java<Port>(port).slot(slot).receive.cancel(); });
}

}  // namespace farpoint::java::thin
