// The native methods of io.farpoint.Jni, which is the Node API.

#include "farpoint/node/node.hpp"

#include <sys/mman.h>

#include <cerrno>

#include "glue.hpp"

namespace farpoint::java {
namespace {

jclass operation_class;
jmethodID operation_ended;

/// Java passes a time in nanoseconds, and a negative one if it is not set.
std::optional<Duration> duration(jlong nanoseconds) {
  return nanoseconds < 0 ? std::nullopt : std::optional(Duration(nanoseconds));
}

Fields encode(std::uint64_t word) { return Fields(word); }
Fields encode(const Peer& peer) {
  return Fields(peer.name, peer.incarnation, peer.host, peer.pid, peer.metadata);
}
Fields encode(const PeerEvent& event) { return Fields(event.kind, encode(event.peer)); }
Fields encode(const Notification& note) { return Fields(note.sender, note.payload); }
Fields encode(const Message& message) { return Fields(message.sender, message.tag, message.size); }
Fields encode(const Endpoint& endpoint) { return Fields(box(endpoint), encode(endpoint.peer())); }
Fields encode(const RemoteSegment& segment) {
  return Fields(box(segment), segment.name(), segment.size(), segment.access(), segment.path());
}
Fields encode(const Segment& segment) {
  const auto bytes = segment.bytes();
  return Fields(box(segment), reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size());
}

/// A Request with a result of any type.
struct Pending : Box {
  virtual bool wait_for(Duration timeout) = 0;
  virtual void cancel() = 0;
  /// Has `Operation.ended(id)` called on completion. Returns false if it is complete already.
  virtual bool watch(jlong id) = 0;
  virtual Fields result() = 0;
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
  Fields result() override {
    if constexpr (std::is_void_v<T>) {
      request.wait();
      return Fields();
    } else {
      return encode(request.wait());
    }
  }

  Request<T> request;
};

/// Boxes a request, or returns 0 if it has already succeeded and has no value.
template <class T>
jlong pending(Request<T> request) {
  if (std::is_void_v<T> && request.await_ready() && !request.status()) return 0;
  return (new PendingOf<T>(std::move(request)))->handle();
}

TransferOptions transfer_options(const ByteArray& note, jlong timeout) {
  TransferOptions options{.timeout = duration(timeout)};
  if (!note.is_null) options.notify = note.text;
  return options;
}

SegmentOptions segment_options(Reader& in) {
  return {.access = static_cast<Access>(in.number()),
          .location = in.text(),
          .atomics = static_cast<AtomicAgent>(in.number()),
          .hidden = in.flag(),
          .unlisted = in.flag()};
}

/// Batch.java describes the layout of `description`.
Batch make_batch(JNIEnv* env, jlongArray description, jint size, jobjectArray buffers) {
  std::vector<std::uint64_t> words(size);
  env->GetLongArrayRegion(description, 0, size, reinterpret_cast<jlong*>(words.data()));
  std::vector<std::byte*> bases(env->GetArrayLength(buffers));
  for (std::size_t i = 0; i < bases.size(); ++i) {
    const Buffer buffer(env, env->GetObjectArrayElement(buffers, static_cast<jsize>(i)));
    bases[i] = buffer.bytes(0, 0).data();
    env->DeleteLocalRef(buffer.object);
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
Request<T> atomic(const Endpoint& ep, const RemoteAddress& at, jint op, T operand, T expected,
                  const OperationOptions& options) {
  if (op == 0) return ep.fetch_add(at, operand, options);
  if (op == 1) return ep.swap(at, operand, options);
  if (op == 2) return ep.compare_swap(at, expected, operand, options);
  if (op == 3) return ep.fetch_and(at, operand, options);
  return op == 4 ? ep.fetch_or(at, operand, options) : ep.fetch_xor(at, operand, options);
}

/// A second mapping of a segment's pages, which Java's buffers may use after the segment is gone.
struct Alias final : Box {
  // With an old size of 0, mremap maps the pages of a shared mapping a second time.
  Alias(void* pages, std::size_t length)
      : start(mremap(pages, 0, length, MREMAP_MAYMOVE)), size(length) {
    if (start != MAP_FAILED) return;
    throw Error(errno == ENOMEM ? errc::resource_limit : errc::unsupported,
                "cannot give a buffer for this segment, which needs host memory: " +
                    std::generic_category().message(errno));
  }
  ~Alias() override { munmap(start, size); }
  void* start;
  std::size_t size;
};

void add_node(const Natives& natives) {
  natives.add("openNode", [](Reader in) {
    NodeOptions options{.name = in.text(),
                        .rendezvous = in.text(),
                        .listen = in.text(),
                        .advertise = in.text(),
                        .transports = in.text(),
                        .devices = in.text(),
                        .topology = in.text(),
                        .timeout = duration(in.number()),
                        .lease = duration(in.number()),
                        .token = in.text(),
                        .metadata = in.text(),
                        .serve = in.flag(),
                        .insecure = in.flag()};
    if (const auto encrypt = in.number(); encrypt >= 0) options.encrypt = encrypt != 0;
    if (const auto path = in.number(); path >= 0) options.path = static_cast<Path>(path);
    if (const auto index = in.number(); index >= 0) options.gid_index = static_cast<int>(index);
    const Node node(options);
    return Fields(box(node), encode(node.self()));
  });
  natives.add("card", [](Node& node) { return Fields(node.card()); });
  natives.add("introduce",
              [](Node& node, ByteArray card) { return encode(node.introduce(card.text)); });
  natives.add("connect", [](Node& node, ByteArray name, jlong timeout) {
    return pending(node.connect(name.text, {duration(timeout)}));
  });
  natives.add("disconnect", [](Node& node, ByteArray name, jlong timeout) {
    return pending(node.disconnect(name.text, {duration(timeout)}));
  });
  natives.add("disconnectPeer",
              [](Node& node, ByteArray name, std::uint64_t incarnation, jlong timeout) {
                Peer peer;
                peer.name = name.text;
                peer.incarnation = incarnation;
                return pending(node.disconnect(peer, {duration(timeout)}));
              });
  natives.add("flushNode",
              [](Node& node, jlong timeout) { return pending(node.flush({duration(timeout)})); });
  natives.add("barrier", [](Node& node, ByteArray name, jint members, jlong timeout) {
    return pending(node.barrier(name.text, members, {duration(timeout)}));
  });
  natives.add("nextNotification", [](Node& node) { return pending(node.next_notification()); });
  natives.add("nextPeerEvent", [](Node& node) { return pending(node.next_peer_event()); });
  natives.add("recv", [](Node& node, std::uint64_t tag, std::uint64_t mask, Buffer into,
                         jlong offset, jlong size) {
    return pending(node.recv(TagFilter{tag, mask}, into.bytes(offset, size)));
  });
  natives.add("probe", [](Node& node, std::uint64_t tag, std::uint64_t mask) {
    const auto found = node.probe(TagFilter{tag, mask});
    return found ? Fields(true, encode(*found)) : Fields(false);
  });
  natives.add("peers", [](Node& node) {
    return Fields::list(node.peers(), [](const Peer& peer) { return encode(peer); });
  });
  natives.add("stats", [](Node& node) {
    const auto rail = [](auto& each) { return Fields(each.transport, each.device, each.up); };
    const auto traffic = [](const Traffic& each) {
      return Fields(each.peer, each.direction, each.transport, each.local_device,
                    each.remote_device, each.path, each.reason, each.bytes_sent,
                    each.bytes_received, each.operations, each.in_flight, each.errors,
                    each.last_error);
    };
    const Stats stats = node.stats();
    return Fields(Fields::list(stats.rails, rail), Fields::list(stats.traffic, traffic),
                  to_json(stats), to_prometheus(stats));
  });
}

void add_memory(const Natives& natives) {
  natives.add("allocate", [](Node& node, ByteArray name, jlong size, Reader in) {
    return encode(node.allocate(name.text, size, segment_options(in)));
  });
  natives.add(
      "expose", [](Node& node, ByteArray name, Buffer buffer, jlong offset, jlong size, Reader in) {
        SegmentOptions options = segment_options(in);
        if (buffer.object != nullptr) {
          options.keep_alive =
              std::shared_ptr<void>(attached()->NewGlobalRef(buffer.object), [](void* held) {
                if (JNIEnv* env = attached()) env->DeleteGlobalRef(static_cast<jobject>(held));
              });
        }
        return encode(node.expose(name.text, buffer.bytes(offset, size), options));
      });
  natives.add("exposeFile", [](Node& node, ByteArray name, ByteArray file, Reader in) {
    return encode(node.expose_file(name.text, file.text, segment_options(in)));
  });
  natives.add("register",
              [](Node& node, Buffer buffer, jlong offset, jlong size, ByteArray location) {
                const auto memory =
                    node.register_memory(buffer.bytes(offset, size), {.location = location.text});
                return Fields(box(memory), memory.location());
              });
  natives.add("publish", [](Segment& segment, jlong timeout) {
    return pending(segment.publish({duration(timeout)}));
  });
  natives.add("withdraw", [](Segment& segment, jlong timeout) {
    return pending(segment.withdraw({duration(timeout)}));
  });
  natives.add("route", [](RemoteSegment& segment, ByteArray location) {
    const auto rail = [](auto& each) { return Fields(each.local_device, each.remote_device); };
    const Route route = segment.route(location.text);
    return Fields(route.path, route.transport, route.reason, Fields::list(route.rails, rail));
  });
  natives.add("alias", [](jlong address, std::size_t size) {
    return (new Alias(reinterpret_cast<void*>(address), size))->handle();
  });
  natives.add("aliasAddress", [](Alias& alias) { return reinterpret_cast<jlong>(alias.start); });
  natives.add("detachAlias", [](Alias& alias) {
    return mmap(alias.start, alias.size, PROT_READ | PROT_WRITE,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
  });
}

void add_endpoint(const Natives& natives) {
  natives.add("open", [](Endpoint& ep, ByteArray name, jlong timeout) {
    return pending(ep.open(name.text, {duration(timeout)}));
  });
  natives.add("copy", [](Endpoint& ep, bool get, Buffer buffer, jlong offset, jlong size,
                         RemoteSegment& segment, jlong remote, ByteArray note, jlong timeout) {
    const auto bytes = buffer.bytes(offset, size);
    const RemoteAddress at = segment.at(remote);
    const TransferOptions options = transfer_options(note, timeout);
    return pending(get ? ep.get(bytes, at, options) : ep.put(bytes, at, options));
  });
  natives.add("newBatch", [] { return box(Batch()); });
  natives.add("copyBatch", [](Endpoint& ep, bool get, Batch& batch, jlongArray changed, jint size,
                              jobjectArray buffers, ByteArray note, jlong timeout) {
    if (changed != nullptr) batch = make_batch(attached(), changed, size, buffers);
    const TransferOptions options = transfer_options(note, timeout);
    return pending(get ? ep.get(batch, options) : ep.put(batch, options));
  });
  natives.add("atomic", [](Endpoint& ep, RemoteSegment& segment, jlong offset, jint op, jint size,
                           jlong operand, jlong expected, jlong timeout) {
    const RemoteAddress at = segment.at(offset);
    const OperationOptions options{duration(timeout)};
    return size == 4 ? pending(atomic<std::uint32_t>(ep, at, op, operand, expected, options))
                     : pending(atomic<std::uint64_t>(ep, at, op, operand, expected, options));
  });
  natives.add("fence", [](Endpoint& ep) { ep.fence(); });
  natives.add("flush",
              [](Endpoint& ep, jlong timeout) { return pending(ep.flush({duration(timeout)})); });
  natives.add("close",
              [](Endpoint& ep, jlong timeout) { return pending(ep.close({duration(timeout)})); });
  natives.add("notifyPeer", [](Endpoint& ep, ByteArray payload, jlong timeout) {
    return pending(ep.notify(payload.text, {duration(timeout)}));
  });
  natives.add("send",
              [](Endpoint& ep, jlong tag, Buffer from, jlong offset, jlong size, jlong timeout) {
                return pending(ep.send(tag, from.bytes(offset, size), {duration(timeout)}));
              });
  natives.add("status", [](Endpoint& ep) { return ep.status().value(); });
}

}  // namespace

void add_node_natives(JNIEnv* env) {
  operation_class = static_cast<jclass>(env->NewGlobalRef(env->FindClass("io/farpoint/Operation")));
  operation_ended = env->GetStaticMethodID(operation_class, "ended", "(J)V");
  const Natives natives(env, "io/farpoint/Jni");
  natives.add("await",
              [](Pending& request, Duration timeout) { return request.wait_for(timeout); });
  natives.add("cancel", [](Pending& request) { request.cancel(); });
  natives.add("watch", [](Pending& request, jlong id) { return request.watch(id); });
  natives.add("result", [](Pending& request) { return request.result(); });
  add_node(natives);
  add_memory(natives);
  add_endpoint(natives);
}

}  // namespace farpoint::java
