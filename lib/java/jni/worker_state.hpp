#pragma once

// Java holds a worker's lock around every call on it or its children, except `signal` and `sleep`.

#include <deque>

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

/// Holds what must outlive a pending operation, besides its buffers. Java picks the slot.
struct Slot {
  ucp::Request<ucp::TagInfo> receive;
  std::vector<iovec> pieces;
  std::string header;
};

/// A worker and its events. Java reads the events from a shared buffer, because a call into Java
/// costs more than a small put.
struct WorkerState final : Box {
  ~WorkerState() override {
    clients.clear();
    for (Slot& each : slots) each.receive = {};
    worker = {};
    attached()->DeleteWeakGlobalRef(owner);
  }

  Slot& slot(jint index) {
    if (static_cast<std::size_t>(index) >= slots.size()) slots.resize(index + 1);
    return slots[index];
  }

  std::span<Event> shared_events;  // Entry 0 is for an operation that completes in its call.
  jweak owner = nullptr;
  jmethodID on_active = nullptr;
  std::deque<Event> events;
  std::deque<Slot> slots;
  std::deque<ucp::ConnectionRequest> clients;
  std::string last_error;
  ucp::Worker worker;
};

inline Event completion(jint slot, jlong code, std::uint64_t value = 0) {
  return {Event::completed, slot, code, 0, value};
}
inline Event completion(jint slot, jlong code, ucp::TagInfo info) {
  return {Event::completed, slot, code, info.tag, info.size};
}

inline ucp::ActiveMessage& active(jlong message) {
  return *reinterpret_cast<ucp::ActiveMessage*>(message);
}

void add_operations(const Natives& natives);

}  // namespace farpoint::java::thin
