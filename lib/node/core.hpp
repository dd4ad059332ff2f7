#pragma once

#include "farpoint/node/node.hpp"
#include "node/connector.hpp"
#include "node/device_ranges.hpp"

namespace farpoint::detail {

struct Settings;

/// What a Node and all its children share. Only handles and requests own it, never the engine or
/// the directory, so it cannot end on a thread of theirs.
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
  Directory& directory() { return *directory_; }
  Connector& connector() { return connector_; }
  DeviceRanges& device_ranges() { return device_ranges_; }
  Duration timeout(std::optional<Duration> own) const { return own.value_or(engine_.timeout()); }

  /// Finds or checks the location, and registers the bytes where that is slow. Takes the lock.
  std::shared_ptr<Region> make_region(std::span<std::byte> bytes, const std::string& location,
                                      Access access);
  std::vector<Domain> domains();

 private:
  const Peer self_;
  std::shared_ptr<void> server_;
  std::shared_ptr<Store> store_;
  DeviceRanges device_ranges_;
  Engine engine_;
  std::unique_ptr<Directory> directory_;
  Connector connector_;
};

// Each has its node first, so that the node ends last.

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

/// Makes the public handles, and looks into them.
struct Handles {
  template <class Public, class Private>
  static Public wrap(std::shared_ptr<Private> handle) {
    Public wrapped;
    wrapped.handle_ = std::move(handle);
    return wrapped;
  }

  /// May be null.
  template <class Public>
  static const auto& peek(const Public& wrapped) {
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

/// The request keeps `holder`, which must keep the node.
template <class T, class Holder>
Request<T> make_request(const std::shared_ptr<Holder>& holder, Reactor& reactor,
                        std::shared_ptr<Result<T>> state) {
  return {std::shared_ptr<Driver>(holder, &reactor), std::move(state)};
}

/// For a value that is a handle, and so is made only when the program asks for it.
std::shared_ptr<NodeCore> living_node(const std::weak_ptr<NodeCore>& core);

/// Wraps a directory's callback so that it ends `request`, under the lock.
template <class T>
std::function<void(Directory::Failure)> ender(Reactor& reactor,
                                              std::shared_ptr<TimedRequest<T>> request) {
  return [&reactor, request = std::move(request)](Directory::Failure failure) {
    const Reactor::Change change(reactor, Reactor::Then::leave);
    request->end(std::move(failure));
  };
}

}  // namespace farpoint::detail
