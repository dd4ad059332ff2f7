#pragma once

// How a request of the Node API, and its result, reach Java.

#include "farpoint/node/node.hpp"
#include "glue.hpp"

namespace farpoint::java {

constexpr const char* node_api_class = "io/farpoint/Jni";

/// Java passes a time in nanoseconds, and a negative one if it is not set.
inline std::optional<Duration> duration(jlong nanoseconds) {
  return nanoseconds < 0 ? std::nullopt : std::optional(Duration(nanoseconds));
}

Fields encode(std::uint64_t word);
Fields encode(const Peer& peer);
Fields encode(const PeerEvent& event);
Fields encode(const Notification& note);
Fields encode(const Message& message);
Fields encode(const Endpoint& endpoint);
Fields encode(const RemoteSegment& segment);

/// A Request with a result of any type.
struct Pending : Box {
  virtual bool wait_for(Duration timeout) = 0;
  virtual void cancel() = 0;
  /// Has a Runnable run on completion. Returns false if the request is complete already.
  virtual bool watch(jobject runnable) = 0;
  virtual void add_to(const Queue& queue, std::uint64_t id) = 0;
  virtual Report report() = 0;
  virtual Fields result() = 0;

  /// The local side of a transfer. Java may close a Segment while its pages are being moved.
  std::vector<Memory> kept;
};

void run(jobject runnable);

template <class T>
struct PendingOf final : Pending {
  explicit PendingOf(Request<T> posted) : request(std::move(posted)) {}
  bool wait_for(Duration timeout) override {
    return timeout == Duration::zero() ? request.await_ready() : request.wait_for(timeout);
  }
  void cancel() override { request.cancel(); }
  bool watch(jobject runnable) override {
    if (request.await_ready()) return false;
    request.then(
        [held = global_reference(runnable)](const Request<T>& /*ended*/) { run(held.get()); });
    return true;
  }
  void add_to(const Queue& queue, std::uint64_t id) override { queue.add(request, id); }
  Report report() override { return request.report(); }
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

/// Packs the report of a copy that ended inside the call into a negative number, and an empty
/// report into 0, as Succeeded.java reads them. Returns nothing if the report does not fit.
inline std::optional<jlong> pack(const Report& report) {
  constexpr unsigned bits = 21;
  const auto time = static_cast<std::uint64_t>(report.total.count());
  const std::uint64_t all = report.bytes | report.blocks | time;
  if (all == 0 && report.path == Path::automatic) return 0;
  if (all >> bits != 0 || report.path != Path::mapped || report.queued != Duration::zero())
    return std::nullopt;
  return static_cast<jlong>(~(report.bytes | report.blocks << bits | time << 2 * bits));
}

/// Boxes a request. One that has already succeeded and has no value mostly needs no box: the result
/// is then its packed report, which is never positive.
template <class T>
jlong pending(Request<T> request, std::span<const Memory> local = {}) {
  if (std::is_void_v<T> && request.await_ready() && !request.status()) {
    if (const auto packed = pack(request.report())) return *packed;
  }
  try {
    std::vector<Memory> kept(local.begin(), local.end());
    auto* const boxed = new PendingOf<T>(std::move(request));
    boxed->kept = std::move(kept);
    return boxed->handle();
  } catch (const std::bad_alloc&) {
    // Java gets no request with which to keep the buffer reachable.
    request.cancel();  // NOLINT(bugprone-use-after-move): `new` throws before the move.
    request.wait_for(Duration::max());
    throw;
  }
}

}  // namespace farpoint::java
