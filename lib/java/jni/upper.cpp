// The native methods of io.farpoint.Jni.

#include <vector>

#include "farpoint/node/node.hpp"
#include "glue.hpp"

namespace farpoint::java::upper {
namespace {

jclass operation_class;
jmethodID operation_ended;

/// Negative means unset.
std::optional<Duration> duration(jlong nanoseconds) {
  return nanoseconds < 0 ? std::nullopt : std::optional(Duration(nanoseconds));
}

void write(Writer& out, std::uint64_t word) { out.number(word); }

void write(Writer& out, const Peer& peer) {
  out.text(peer.name).number(peer.incarnation).text(peer.host).number(peer.pid).text(peer.metadata);
}

void write(Writer& out, const PeerEvent& event) {
  write(out.number(static_cast<int>(event.kind)), event.peer);
}

void write(Writer& out, const Notification& note) { out.text(note.sender).text(note.payload); }

void write(Writer& out, const Message& message) {
  out.text(message.sender).number(message.tag).number(message.size);
}

void write(Writer& out, const Endpoint& endpoint) {
  write(out.number(box(endpoint)), endpoint.peer());
}

void write(Writer& out, const RemoteSegment& segment) {
  out.number(box(segment)).text(segment.name()).number(segment.size());
  out.number(static_cast<int>(segment.access())).number(static_cast<int>(segment.path()));
}

/// A request, whatever it gives.
struct Pending : Box {
  virtual bool wait_for(Duration timeout) = 0;
  virtual void cancel() = 0;
  /// False if it has ended already. Otherwise `Operation.ended(id)` is called when it does.
  virtual bool watch(jlong id) = 0;
  virtual void result(Writer& out) = 0;
};

void announce(jlong id) {
  JNIEnv* env = attached();
  if (env == nullptr) return;
  env->CallStaticVoidMethod(operation_class, operation_ended, id);
  if (env->ExceptionCheck()) env->ExceptionDescribe();
}

template <class T>
struct PendingOf final : Pending {
  explicit PendingOf(Request<T> posted) : request(std::move(posted)) {}
  bool wait_for(Duration timeout) override {
    return timeout == Duration::zero() ? request.await_ready() : request.wait_for(timeout);
  }
  void cancel() override { request.cancel(); }
  bool watch(jlong id) override {
    if (request.await_ready()) return false;
    request.then([id](const Request<T>& /*ended*/) { announce(id); });
    return true;
  }
  void result(Writer& out) override {
    if constexpr (std::is_void_v<T>) {
      request.wait();
    } else {
      write(out, request.wait());
    }
  }

  Request<T> request;
};

/// 0 for a request that has succeeded and has no value.
template <class T>
jlong pending(Request<T> request) {
  if (std::is_void_v<T> && request.await_ready() && !request.status()) return 0;
  return to_java(new PendingOf<T>(std::move(request)));
}

template <class Post>
jlong post(JNIEnv* env, Post start) {
  return guarded(env, [&] { return pending(start()); });
}

/// Calls `start(options)`.
template <class Post>
jlong post_transfer(JNIEnv* env, jbyteArray note, jlong timeout, Post start) {
  return post(env, [&] {
    const std::string text = note != nullptr ? text_of(env, note) : std::string();
    TransferOptions options{.timeout = duration(timeout)};
    if (note != nullptr) options.notify = text;
    return start(options);
  });
}

SegmentOptions segment_options(Reader& in) {
  return {.access = static_cast<Access>(in.number()),
          .location = in.text(),
          .atomics = static_cast<AtomicAgent>(in.number()),
          .hidden = in.flag(),
          .unlisted = in.flag()};
}

jbyteArray describe(JNIEnv* env, const Segment& segment) {
  const auto bytes = segment.bytes();
  Writer out;
  out.number(box(segment)).number(reinterpret_cast<std::uintptr_t>(bytes.data()));
  return out.number(bytes.size()).finish(env);
}

/// The layout is Batch.java's.
Batch make_batch(JNIEnv* env, jlongArray description, jint size, jobjectArray buffers) {
  std::vector<std::uint64_t> words(size);
  env->GetLongArrayRegion(description, 0, size, reinterpret_cast<jlong*>(words.data()));
  std::vector<std::byte*> bases(env->GetArrayLength(buffers));
  for (std::size_t i = 0; i < bases.size(); ++i) {
    jobject buffer = env->GetObjectArrayElement(buffers, static_cast<jsize>(i));
    bases[i] = bytes_of(env, buffer, 0, 0).data();
    env->DeleteLocalRef(buffer);
  }
  Batch batch;
  for (std::span<const std::uint64_t> rest = words; !rest.empty();) {
    const auto& segment = unbox<RemoteSegment>(static_cast<jlong>(rest[0]));
    if (const auto memory = static_cast<jlong>(rest[1]); memory != 0) {
      const std::size_t count = rest[3];
      batch.add(unbox<Memory>(memory), segment, rest[2], rest.subspan(4, count),
                rest.subspan(4 + count, count));
      rest = rest.subspan(4 + 2 * count);
    } else {
      batch.add(std::span(bases[rest[2]] + rest[3], rest[4]), segment.at(rest[5]));
      rest = rest.subspan(6);
    }
  }
  return batch;
}

/// `op` is the ordinal of Atomic.Op.
template <Word T>
Request<T> atomic(const Endpoint& endpoint, const RemoteAddress& at, jint op, T operand, T expected,
                  const OperationOptions& options) {
  switch (op) {
    case 0:
      return endpoint.fetch_add(at, operand, options);
    case 1:
      return endpoint.swap(at, operand, options);
    case 2:
      return endpoint.compare_swap(at, expected, operand, options);
    case 3:
      return endpoint.fetch_and(at, operand, options);
    case 4:
      return endpoint.fetch_or(at, operand, options);
    default:
      return endpoint.fetch_xor(at, operand, options);
  }
}

}  // namespace

FARPOINT_NATIVE(void, Jni_initialize, jclass operation) {
  operation_class = static_cast<jclass>(env->NewGlobalRef(operation));
  operation_ended = env->GetStaticMethodID(operation, "ended", "(J)V");
}

FARPOINT_NATIVE(jboolean, Jni_await, jlong request, jlong timeout) {
  return guarded(env, [&] { return from_java<Pending>(request).wait_for(Duration(timeout)); });
}

FARPOINT_NATIVE(void, Jni_cancel, jlong request) {
  guarded(env, [&] { from_java<Pending>(request).cancel(); });
}

FARPOINT_NATIVE(jboolean, Jni_watch, jlong request, jlong id) {
  return guarded(env, [&] { return from_java<Pending>(request).watch(id); });
}

FARPOINT_NATIVE(jbyteArray, Jni_result, jlong request) {
  return guarded(env, [&] {
    Writer out;
    from_java<Pending>(request).result(out);
    return out.finish(env);
  });
}

FARPOINT_NATIVE(jbyteArray, Jni_openNode, jbyteArray fields) {
  return guarded(env, [&] {
    Reader in(env, fields);
    NodeOptions options{.name = in.text(),
                        .rendezvous = in.text(),
                        .transports = in.text(),
                        .devices = in.text(),
                        .topology = in.text(),
                        .timeout = duration(in.number()),
                        .lease = duration(in.number()),
                        .token = in.text(),
                        .metadata = in.text(),
                        .serve = in.flag(),
                        .insecure = in.flag()};
    if (const auto path = in.number(); path >= 0) options.path = static_cast<Path>(path);
    if (const auto index = in.number(); index >= 0) options.gid_index = static_cast<int>(index);
    const Node node(options);
    Writer out;
    write(out.number(box(node)), node.self());
    return out.finish(env);
  });
}

FARPOINT_NATIVE(jbyteArray, Jni_allocate, jlong node, jbyteArray name, jlong size,
                jbyteArray options) {
  return guarded(env, [&] {
    Reader in(env, options);
    return describe(env, unbox<Node>(node).allocate(text_of(env, name), size, segment_options(in)));
  });
}

FARPOINT_NATIVE(jbyteArray, Jni_expose, jlong node, jbyteArray name, jobject buffer, jlong offset,
                jlong size, jbyteArray fields) {
  return guarded(env, [&] {
    Reader in(env, fields);
    SegmentOptions options = segment_options(in);
    if (buffer != nullptr) {
      options.keep_alive = std::shared_ptr<void>(env->NewGlobalRef(buffer), [](void* held) {
        if (JNIEnv* current = attached()) current->DeleteGlobalRef(static_cast<jobject>(held));
      });
    }
    const auto bytes = bytes_of(env, buffer, offset, size);
    return describe(env, unbox<Node>(node).expose(text_of(env, name), bytes, options));
  });
}

FARPOINT_NATIVE(jbyteArray, Jni_exposeFile, jlong node, jbyteArray name, jbyteArray file,
                jbyteArray options) {
  return guarded(env, [&] {
    Reader in(env, options);
    return describe(env, unbox<Node>(node).expose_file(text_of(env, name), text_of(env, file),
                                                       segment_options(in)));
  });
}

FARPOINT_NATIVE(jbyteArray, Jni_register, jlong node, jobject buffer, jlong offset, jlong size,
                jbyteArray location) {
  return guarded(env, [&] {
    const Memory memory = unbox<Node>(node).register_memory(bytes_of(env, buffer, offset, size),
                                                            {.location = text_of(env, location)});
    return Writer().number(box(memory)).text(memory.location()).finish(env);
  });
}

FARPOINT_NATIVE(jlong, Jni_connect, jlong node, jbyteArray name, jlong timeout) {
  return post(env,
              [&] { return unbox<Node>(node).connect(text_of(env, name), {duration(timeout)}); });
}

FARPOINT_NATIVE(jlong, Jni_disconnect, jlong node, jbyteArray name, jlong timeout) {
  return post(
      env, [&] { return unbox<Node>(node).disconnect(text_of(env, name), {duration(timeout)}); });
}

FARPOINT_NATIVE(jlong, Jni_flushNode, jlong node, jlong timeout) {
  return post(env, [&] { return unbox<Node>(node).flush({duration(timeout)}); });
}

FARPOINT_NATIVE(jlong, Jni_nextNotification, jlong node) {
  return post(env, [&] { return unbox<Node>(node).next_notification(); });
}

FARPOINT_NATIVE(jlong, Jni_nextPeerEvent, jlong node) {
  return post(env, [&] { return unbox<Node>(node).next_peer_event(); });
}

FARPOINT_NATIVE(jlong, Jni_recv, jlong node, jlong tag, jlong mask, jobject buffer, jlong offset,
                jlong size) {
  return post(env, [&] {
    const TagFilter filter{static_cast<std::uint64_t>(tag), static_cast<std::uint64_t>(mask)};
    return unbox<Node>(node).recv(filter, bytes_of(env, buffer, offset, size));
  });
}

FARPOINT_NATIVE(jbyteArray, Jni_probe, jlong node, jlong tag, jlong mask) {
  return guarded(env, [&]() -> jbyteArray {
    const TagFilter filter{static_cast<std::uint64_t>(tag), static_cast<std::uint64_t>(mask)};
    const auto found = unbox<Node>(node).probe(filter);
    if (!found) return nullptr;
    Writer out;
    write(out, *found);
    return out.finish(env);
  });
}

FARPOINT_NATIVE(jbyteArray, Jni_peers, jlong node) {
  return guarded(env, [&] {
    const auto peers = unbox<Node>(node).peers();
    Writer out;
    out.number(peers.size());
    for (const Peer& peer : peers) write(out, peer);
    return out.finish(env);
  });
}

FARPOINT_NATIVE(jbyteArray, Jni_stats, jlong node) {
  return guarded(env, [&] {
    const Stats stats = unbox<Node>(node).stats();
    Writer out;
    out.number(stats.rails.size());
    for (const auto& rail : stats.rails) out.text(rail.transport).text(rail.device).number(rail.up);
    out.number(stats.traffic.size());
    for (const Traffic& each : stats.traffic) {
      out.text(each.peer).number(static_cast<int>(each.direction)).text(each.transport);
      out.text(each.local_device).text(each.remote_device).number(static_cast<int>(each.path));
      out.text(each.reason).number(each.bytes_sent).number(each.bytes_received);
      out.number(each.operations).number(each.in_flight).number(each.errors).text(each.last_error);
    }
    return out.text(to_json(stats)).text(to_prometheus(stats)).finish(env);
  });
}

FARPOINT_NATIVE(jlong, Jni_barrier, jlong node, jbyteArray name, jint members, jlong timeout) {
  return post(env, [&] {
    return unbox<Node>(node).barrier(text_of(env, name), members, {duration(timeout)});
  });
}

FARPOINT_NATIVE(jlong, Jni_publish, jlong segment, jlong timeout) {
  return post(env, [&] { return unbox<Segment>(segment).publish({duration(timeout)}); });
}

FARPOINT_NATIVE(jlong, Jni_withdraw, jlong segment, jlong timeout) {
  return post(env, [&] { return unbox<Segment>(segment).withdraw({duration(timeout)}); });
}

FARPOINT_NATIVE(jbyteArray, Jni_route, jlong segment, jbyteArray location) {
  return guarded(env, [&] {
    const Route route = unbox<RemoteSegment>(segment).route(text_of(env, location));
    Writer out;
    out.number(static_cast<int>(route.path)).text(route.transport).text(route.reason);
    out.number(route.rails.size());
    for (const auto& rail : route.rails) out.text(rail.local_device).text(rail.remote_device);
    return out.finish(env);
  });
}

FARPOINT_NATIVE(jlong, Jni_open, jlong endpoint, jbyteArray name, jlong timeout) {
  return post(
      env, [&] { return unbox<Endpoint>(endpoint).open(text_of(env, name), {duration(timeout)}); });
}

FARPOINT_NATIVE(jlong, Jni_copy, jlong endpoint, jboolean get, jobject buffer, jlong offset,
                jlong size, jlong segment, jlong remote, jbyteArray note, jlong timeout) {
  return post_transfer(env, note, timeout, [&](const TransferOptions& options) {
    const auto bytes = bytes_of(env, buffer, offset, size);
    const RemoteAddress at = unbox<RemoteSegment>(segment).at(remote);
    const auto& through = unbox<Endpoint>(endpoint);
    return get ? through.get(bytes, at, options) : through.put(bytes, at, options);
  });
}

FARPOINT_NATIVE(jlong, Jni_newBatch) {
  return guarded(env, [] { return box(Batch()); });
}

FARPOINT_NATIVE(jlong, Jni_copyBatch, jlong endpoint, jboolean get, jlong batch, jlongArray changed,
                jint size, jobjectArray buffers, jbyteArray note, jlong timeout) {
  return post_transfer(env, note, timeout, [&](const TransferOptions& options) {
    auto& blocks = unbox<Batch>(batch);
    if (changed != nullptr) blocks = make_batch(env, changed, size, buffers);
    const auto& through = unbox<Endpoint>(endpoint);
    return get ? through.get(blocks, options) : through.put(blocks, options);
  });
}

FARPOINT_NATIVE(jlong, Jni_atomic, jlong endpoint, jlong segment, jlong offset, jint op, jint size,
                jlong operand, jlong expected, jlong timeout) {
  return guarded(env, [&] {
    const auto& through = unbox<Endpoint>(endpoint);
    const RemoteAddress at = unbox<RemoteSegment>(segment).at(offset);
    const OperationOptions options{duration(timeout)};
    return size == 4 ? pending(atomic<std::uint32_t>(through, at, op, operand, expected, options))
                     : pending(atomic<std::uint64_t>(through, at, op, operand, expected, options));
  });
}

FARPOINT_NATIVE(void, Jni_fence, jlong endpoint) {
  guarded(env, [&] { unbox<Endpoint>(endpoint).fence(); });
}

FARPOINT_NATIVE(jlong, Jni_flush, jlong endpoint, jlong timeout) {
  return post(env, [&] { return unbox<Endpoint>(endpoint).flush({duration(timeout)}); });
}

FARPOINT_NATIVE(jlong, Jni_close, jlong endpoint, jlong timeout) {
  return post(env, [&] { return unbox<Endpoint>(endpoint).close({duration(timeout)}); });
}

FARPOINT_NATIVE(jlong, Jni_notifyPeer, jlong endpoint, jbyteArray payload, jlong timeout) {
  return post(env, [&] {
    return unbox<Endpoint>(endpoint).notify(text_of(env, payload), {duration(timeout)});
  });
}

FARPOINT_NATIVE(jlong, Jni_send, jlong endpoint, jlong tag, jobject buffer, jlong offset,
                jlong size, jlong timeout) {
  return post(env, [&] {
    return unbox<Endpoint>(endpoint).send(tag, bytes_of(env, buffer, offset, size),
                                          {duration(timeout)});
  });
}

FARPOINT_NATIVE(jint, Jni_status, jlong endpoint) {
  return guarded(env, [&] { return unbox<Endpoint>(endpoint).status().value(); });
}

}  // namespace farpoint::java::upper
