#pragma once

// The native objects that the classes of the `farpoint` package hold.

#include "runtime.hpp"

namespace farpoint::python {

/// An argument as both its C++ object, `p`, and its Python object, `h`.
template <class T>
using Self = nb::pointer_and_handle<T>;

using NodeHandle = Handle<Node>;
using EndpointHandle = Handle<Endpoint>;
using SegmentHandle = Handle<Segment>;
using GrantHandle = Handle<Grant>;
using QueueHandle = Handle<Queue>;

/// Its `parent` holds its Buffers.
struct MemoryHandle : Handle<Memory> {
  bool read_only;
};

struct RemoteHandle : Handle<RemoteSegment> {
  bool mapped = value.path() == Path::mapped;
};

inline nb::tuple fields(const Peer& peer) {
  return nb::make_tuple(text(peer.name), peer.incarnation, text(peer.host), peer.pid,
                        bytes(peer.metadata));
}
inline nb::tuple fields(const PeerEvent& event) {
  return nb::make_tuple(static_cast<int>(event.kind), fields(event.peer));
}
inline nb::tuple fields(const Notification& note) {
  return nb::make_tuple(text(note.sender), bytes(note.payload));
}
inline nb::tuple fields(const Message& message) {
  return nb::make_tuple(text(message.sender), message.tag, message.size);
}

template <class T>
nb::list fields(const std::vector<T>& items) {
  nb::list list;
  for (const T& each : items) list.append(fields(each));
  return list;
}

}  // namespace farpoint::python
