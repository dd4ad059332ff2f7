#pragma once

// Java holds a worker's lock around every call on it or its children, except `signal` and `sleep`.

#include <deque>
#include <vector>

#include "farpoint/ucp.hpp"
#include "glue.hpp"

namespace farpoint::java::thin {

// Events are numbered as in Jni.java.
enum class Happened : jlong { ended, failed, client };

struct Event {
  Happened kind;
  jlong id;  // A slot, an endpoint or a listener.
  jlong code;
  std::uint64_t tag;
  std::uint64_t value;
};

/// What a pending operation needs besides its buffers. Java numbers them.
struct Slot {
  ucp::Request<ucp::TagInfo> receive;
  std::vector<iovec> pieces;
  std::string header;
};

/// A worker. Its events reach Java through a shared buffer, since a call into Java costs more than
/// a small put does.
struct Port final : Box {
  ~Port() override {
    clients.clear();
    for (Slot& each : slots) each.receive = {};
    worker = {};
    attached()->DeleteWeakGlobalRef(owner);
  }

  Slot& slot(jint index) {
    if (static_cast<std::size_t>(index) >= slots.size()) slots.resize(index + 1);
    return slots[index];
  }

  std::span<Event> mailbox;  // The first entry holds the result of what ended inside its call.
  jweak owner = nullptr;
  jmethodID on_active = nullptr;
  std::deque<Event> events;
  std::deque<Slot> slots;
  std::deque<ucp::ConnectionRequest> clients;
  std::string refusal;
  ucp::Worker worker;
};

inline Event ended(jint slot, jlong code) { return {Happened::ended, slot, code, 0, 0}; }
inline Event ended(jint slot, jlong code, std::uint64_t value) {
  return {Happened::ended, slot, code, 0, value};
}
inline Event ended(jint slot, jlong code, ucp::TagInfo info) {
  return {Happened::ended, slot, code, info.tag, info.size};
}

inline ucp::ActiveMessage& active(jlong message) {
  return *reinterpret_cast<ucp::ActiveMessage*>(message);
}

}  // namespace farpoint::java::thin
