#pragma once

// Java holds a worker's lock around every call on it or its children, except `signal` and `sleep`.

#include <deque>
#include <optional>

#include "farpoint/ucp.hpp"
#include "glue.hpp"

namespace farpoint::java::thin {

/// Jni.java has the same layout and numbers.
struct Event {
  enum Kind : jlong { completed, endpoint_failed, client_arrived } kind;
  jlong id;  // The number of a slot, an endpoint or a listener.
  jlong code = 0;
  std::uint64_t tag = 0;
  std::uint64_t value = 0;
};

inline Event completion(jint slot, jlong code, std::uint64_t value = 0) {
  return {Event::completed, slot, code, 0, value};
}
inline Event completion(jint slot, jlong code, ucp::TagInfo info) {
  return {Event::completed, slot, code, info.tag, info.size};
}

/// Holds what must outlive a pending operation, besides its buffers. Java picks the slot.
struct Slot {
  ucp::Request<ucp::TagInfo> receive;
  std::vector<iovec> pieces;
  std::string header;
};

/// A ReplyEndpoint that Java holds. It is in its worker's list, so that a connection has only one.
struct Reply final : Box {
  Reply(std::vector<Reply*>& all, ucp::ReplyEndpoint handle, jlong number)
      : list(all), endpoint(std::move(handle)), id(number) {
    list.push_back(this);
  }
  ~Reply() override { std::erase(list, this); }

  std::vector<Reply*>& list;
  ucp::ReplyEndpoint endpoint;
  jlong id;
};

/// A worker and its events. Java reads the events from a shared buffer, because a call into Java
/// costs more than a small put.
struct WorkerState final : Box {
  ~WorkerState() override {
    clients.clear();
    newest_receive.reset();
    for (Slot& each : slots) each.receive = {};
    worker = {};
    attached()->DeleteWeakGlobalRef(owner);
  }

  Slot& slot(jint index) {
    if (static_cast<std::size_t>(index) >= slots.size()) slots.resize(index + 1);
    return slots[index];
  }

  /// These two leave the result of the current call in the first shared event.
  void report_now(std::uint64_t value) const { report_now(ucp::TagInfo{.size = value}); }
  void report_now(ucp::TagInfo info) const {
    shared_events[0].tag = info.tag;
    shared_events[0].value = info.size;
  }

  /// Makes an event report the end of an operation.
  template <class T>
  void report_later(jint index, ucp::Request<T>& request) {
    request.then([this, index](std::error_code error, auto... value) {
      events.push_back(completion(index, error.value(), value...));
    });
    if constexpr (std::is_same_v<T, ucp::TagInfo>) slot(index).receive = std::move(request);
  }

  /// Gives the newest receive a callback, as the older ones have.
  void stop_polling_receive() {
    if (newest_receive) report_later(newest_slot, *newest_receive);
    newest_receive.reset();
  }

  bool has_news() { return !events.empty() || (newest_receive && newest_receive->done()); }

  /// Moves as many events as fit into the shared buffer, and returns their number.
  std::size_t share_events() {
    if (newest_receive && newest_receive->done()) {
      if (events.empty() && newest_receive->status().ok()) {
        shared_events[1] = completion(newest_slot, 0, newest_receive->wait());
        newest_receive.reset();
        return 1;
      }
      stop_polling_receive();
    }
    std::size_t count = 0;
    for (; !events.empty() && count + 1 < shared_events.size(); events.pop_front()) {
      const Event& event = shared_events[++count] = events.front();
      if (event.kind == Event::completed && event.id < std::ssize(slots))
        slots[event.id].receive = {};
    }
    return count;
  }

  std::span<Event> shared_events;  // Entry 0 is for an operation that completes in its call.
  // The type of a ByteBuffer's memory. Only where UCX has device support can it be anything but
  // host. Detecting it takes the dynamic linker's lock once the JVM has loaded another library.
  ucp::MemoryType buffer_type = ucp::MemoryType::detect;
  jweak owner = nullptr;
  jmethodID on_active = nullptr;
  std::deque<Event> events;
  std::deque<Slot> slots;
  // The last tag receive is polled, since that is quicker than a callback.
  std::optional<ucp::Request<ucp::TagInfo>> newest_receive;
  jint newest_slot = 0;
  std::deque<ucp::ConnectionRequest> clients;
  std::vector<Reply*> replies;
  std::string last_error;
  ucp::Worker worker;
};

inline ucp::ActiveMessage& active(jlong message) {
  return *reinterpret_cast<ucp::ActiveMessage*>(message);
}

void add_operations(const Natives& natives);

}  // namespace farpoint::java::thin
