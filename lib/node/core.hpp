#pragma once

#include "farpoint/node/node.hpp"
#include "node/connector.hpp"
#include "node/device_ranges.hpp"

namespace farpoint::detail {

struct Settings;

/// The state behind a Node and every handle made from it. Only handles and requests own it, never
/// the engine or the directory, so it is never destroyed on one of their threads.
class NodeCore {
 public:
  static std::shared_ptr<NodeCore> make(const NodeOptions& options);

  explicit NodeCore(Settings settings);
  NodeCore(const NodeCore&) = delete;
  NodeCore& operator=(const NodeCore&) = delete;
  ~NodeCore();

  const Peer& self() const { return self_; }
  Engine& engine() { return engine_; }
  Reactor& reactor() { return engine_.reactor(); }
  bool has_store() const { return directory_ != nullptr; }
  /// Throws `unsupported` if there is no store. `what` names the call that needs one.
  Directory& directory(std::string_view what = "this call");
  Connector& connector() { return connector_; }
  DeviceRanges& device_ranges() { return device_ranges_; }
  Duration timeout(std::optional<Duration> own) const { return own.value_or(engine_.timeout()); }

  /// Registers with the RMA rails now, since that is too slow to do under the node's lock later.
  /// Device memory is registered with every rail. Call this and `domains` without the lock.
  std::shared_ptr<Region> make_region(std::span<std::byte> bytes, const std::string& location,
                                      Access access);
  std::vector<Domain> domains();

 private:
  const Peer self_;
  std::shared_ptr<void> server_;
  std::shared_ptr<Store> store_;
  DeviceRanges device_ranges_;
  Engine engine_;
  Connector connector_{engine_};
  std::unique_ptr<Directory> directory_;
};

// `core` is the first member of each handle, so that the node is destroyed last.

struct EndpointHandle {
  std::shared_ptr<NodeCore> core;
  std::shared_ptr<EndpointState> state;
};

struct RemoteHandle {
  std::shared_ptr<NodeCore> core;
  std::shared_ptr<Link> link;
  std::shared_ptr<Import> import;
};

struct MemoryHandle {
  std::shared_ptr<NodeCore> core;
  std::shared_ptr<Region> region;
};

/// Converts between the public handle classes and the objects behind them.
struct Handles {
  template <class Public, class Private>
  static Public wrap(std::shared_ptr<Private> handle) {
    Public wrapped;
    wrapped.handle_ = std::move(handle);
    return wrapped;
  }

  template <class Public>
  static const auto& pointer_of(const Public& wrapped) {
    return wrapped.handle_;
  }

  template <class Public>
  static auto& of(const Public& wrapped) {
    if (!wrapped.handle_)
      throw Error(errc::invalid_argument, "the handle is empty or was moved from");
    return *wrapped.handle_;
  }

  static RemoteAddress address(const RemoteSegment& segment, std::uint64_t offset) {
    RemoteAddress address;
    address.handle_ = segment.handle_;
    address.offset_ = offset;
    return address;
  }

  static const std::shared_ptr<Blocks>& blocks(const Batch& batch) { return batch.blocks_; }
};

/// The request keeps `holder` alive, which must in turn keep the node alive.
template <class T, class Holder>
Request<T> make_request(const std::shared_ptr<Holder>& holder, Reactor& reactor,
                        std::shared_ptr<Result<T>> state) {
  return {std::shared_ptr<Driver>(holder, &reactor), std::move(state)};
}

/// Throws `cancelled` if the node has ended. For request states, which must not own the node.
std::shared_ptr<NodeCore> node_or_throw(const std::weak_ptr<NodeCore>& core);

/// Returns a callback for the Directory that takes the node's lock and ends `request`.
template <class T>
std::function<void(Directory::Failure)> completion_callback(
    Reactor& reactor, std::shared_ptr<TimedRequest<T>> request) {
  return [&reactor, request = std::move(request)](Directory::Failure failure) {
    const Reactor::Change change(reactor, Reactor::Then::leave);
    request->end(std::move(failure));
  };
}

}  // namespace farpoint::detail
