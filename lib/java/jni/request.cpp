// The native methods for requests and completion queues.

#include "request.hpp"

namespace farpoint::java {
namespace {

void add_queue(const Natives& natives) {
  natives.add("queue", [](Node& node) { return box(node.queue()); });
  natives.add("enqueue", [](Queue& queue, jlong request, std::uint64_t id) {
    if (request != 0) return unbox<Pending>(request).add_to(queue, id);
    // Java has the outcome already, and needs only its place in the queue.
    queue.add(Request<>(nullptr, std::in_place, std::monostate()), id);
  });
  natives.add("completions", [](Queue& queue, jlong timeout, jint most) {
    return Fields::list(timeout < 0 ? queue.poll(most) : queue.wait(Duration(timeout), most),
                        [](const Completion& done) { return done.id; });
  });
  natives.add("queueFd", [](Queue& queue) { return queue.fd(); });
}

}  // namespace

Fields encode(std::uint64_t word) { return Fields(word); }
Fields encode(const Peer& peer) {
  return Fields(peer.name, peer.incarnation, peer.host, peer.pid, peer.metadata);
}
Fields encode(const PeerEvent& event) { return Fields(event.kind, encode(event.peer)); }
Fields encode(const Notification& note) { return Fields(note.sender, note.payload); }
Fields encode(const Message& message) { return Fields(message.sender, message.tag, message.size); }
Fields encode(const Endpoint& endpoint) { return Fields(box(endpoint), encode(endpoint.peer())); }
Fields encode(const RemoteSegment& segment) {
  return Fields(box(segment), segment.name(), segment.size(), segment.access(), segment.path(),
                segment.metadata(), Fields::list(segment.region_sizes(), std::identity()));
}

void run(jobject runnable) {
  JNIEnv* env = attached();
  if (env == nullptr) return;
  static auto* const method = env->GetMethodID(env->FindClass("java/lang/Runnable"), "run", "()V");
  env->CallVoidMethod(runnable, method);
  if (env->ExceptionCheck()) env->ExceptionDescribe();
}

void add_request_natives(JNIEnv* env) {
  const Natives natives(env, node_api_class);
  natives.add("await",
              [](Pending& request, Duration timeout) { return request.wait_for(timeout); });
  natives.add("cancel", [](Pending& request) { request.cancel(); });
  natives.add("watch", [](Pending& request, jobject ended) { return request.watch(ended); });
  natives.add("result", [](Pending& request) { return request.result(); });
  natives.add("report", [](Pending& request) {
    const Report report = request.report();
    return Fields(report.bytes, report.blocks, report.path, report.queued.count(),
                  report.total.count());
  });
  add_queue(natives);
}

}  // namespace farpoint::java
