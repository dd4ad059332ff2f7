// The native methods of a Node, but for those that make memory, and of the log.

#include "farpoint/base/log.hpp"
#include "request.hpp"

namespace farpoint::java {
namespace {

Fields encode_latency(const Latency& latency) {
  Fields all(Latency::buckets);
  for (std::size_t i = 0; i < Latency::buckets; ++i)
    all.add(Fields(Latency::bound(i).count(), latency.counts[i]));
  all.add(latency.sum.count());
  return all;
}

bool thread_is_interrupted() {
  JNIEnv* env = attached();
  jclass type = env->FindClass("java/lang/Thread");
  jobject thread = env->CallStaticObjectMethod(
      type, env->GetStaticMethodID(type, "currentThread", "()Ljava/lang/Thread;"));
  const bool interrupted =
      !env->ExceptionCheck() &&
      env->CallBooleanMethod(thread, env->GetMethodID(type, "isInterrupted", "()Z")) != JNI_FALSE;
  env->ExceptionClear();
  env->DeleteLocalRef(thread);
  env->DeleteLocalRef(type);
  return interrupted;
}

/// `sink` is a Farpoint.Sink.
LogSink log_sink(jobject sink) {
  jmethodID write = attached()->GetMethodID(attached()->GetObjectClass(sink), "write", "(I[B)V");
  return [held = global_reference(sink), write](LogLevel level, std::string_view line) {
    JNIEnv* env = attached();
    if (env == nullptr) return;
    // A native method may log while it unwinds, and Java cannot be called with an exception set.
    jthrowable pending = env->ExceptionOccurred();
    env->ExceptionClear();
    if (jbyteArray text = to_array(env, std::as_bytes(std::span(line)))) {
      env->CallVoidMethod(held.get(), write, static_cast<jint>(level), text);
      env->DeleteLocalRef(text);
    }
    if (env->ExceptionCheck()) env->ExceptionDescribe();
    if (pending != nullptr) env->Throw(pending);
  };
}

void add_log(const Natives& natives) {
  natives.add("setLogLevel", [](jint level) { set_log_level(static_cast<LogLevel>(level)); });
  natives.add("setLogSink",
              [](jobject sink) { set_log_sink(sink != nullptr ? log_sink(sink) : nullptr); });
}

}  // namespace

void add_node_natives(JNIEnv* env) {
  const Natives natives(env, node_api_class);
  add_log(natives);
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
                        .insecure = in.flag(),
                        .interrupted = thread_is_interrupted};
    if (const auto encrypt = in.number(); encrypt >= 0) options.encrypt = encrypt != 0;
    if (const auto path = in.number(); path >= 0) options.path = static_cast<Path>(path);
    if (const auto index = in.number(); index >= 0) options.gid_index = static_cast<int>(index);
    if (const auto threads = in.number(); threads >= 0)
      options.threads = static_cast<unsigned>(threads);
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
  natives.add("closeNode",
              [](Node& node, jlong timeout) { node.close({duration(timeout)}).wait(); });
  natives.add("notifications", [](Node& node, jint most) {
    return Fields::list(node.notifications(most),
                        [](const Notification& note) { return encode(note); });
  });
  natives.add("notificationFd", [](Node& node) { return node.notification_fd(); });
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
                    each.last_error, encode_latency(each.latency));
    };
    const Stats stats = node.stats();
    return Fields(Fields::list(stats.rails, rail), Fields::list(stats.traffic, traffic),
                  stats.inbox.notifications, stats.inbox.messages, stats.inbox.peer_events,
                  stats.inbox.bytes, to_json(stats), to_prometheus(stats));
  });
}

}  // namespace farpoint::java
