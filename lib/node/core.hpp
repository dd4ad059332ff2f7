#pragma once

#include "farpoint/node/node.hpp"
#include "node/completions.hpp"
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
  bool has_store() const { return has_store_; }
  bool interrupted() const { return interrupted_ && interrupted_(); }
  /// Throws `unsupported` if there is no store. `what` names the call that needs one. It needs the
  /// node's lock, and the directory is there until the segments are released in `close`.
  Directory& directory(std::string_view what = "this call");
  /// The same for a call that is made without the lock. It also throws `closed`.
  std::shared_ptr<Directory> share_directory(std::string_view what);
  Connector& connector() { return connector_; }
  DeviceRanges& device_ranges() { return device_ranges_; }
  Duration timeout(std::optional<Duration> own) const { return own.value_or(engine_.timeout()); }
  /// A timeout of zero only keeps `connect` and `open` from waiting for the name to appear.
  NameWait name_wait(std::optional<Duration> own) const {
    if (own && *own <= Duration::zero()) return {IfAbsent::fail, engine_.timeout()};
    return {IfAbsent::wait, timeout(own)};
  }

  /// Registers with the RMA rails now, since that is too slow to do under the node's lock later.
  /// Device memory is registered with every rail. Call this and `domains` without the lock.
  std::shared_ptr<RegionList> make_regions(std::span<const std::span<std::byte>> regions,
                                           const std::string& location, Access access);
  std::vector<Domain> domains();

  /// Throws `closed` once `close` has been called. With the lock held, that stays as it is.
  void require_open() {
    if (reactor().closed()) throw node_closed_error();
  }
  /// Does the work of `Node::close`, on a thread of its own. Call it with the lock held.
  void close(std::shared_ptr<TimedRequest<void>> request, Duration timeout);
  /// Call this without the lock.
  std::shared_ptr<Completions> make_completions();

 private:
  std::optional<Error> end(Duration patience);
  void finish_closing(Duration timeout);

  const Peer self_;
  const bool has_store_;
  const std::function<bool()> interrupted_;
  std::shared_ptr<void> server_;
  std::shared_ptr<Store> store_;
  DeviceRanges device_ranges_;
  Engine engine_;
  Connector connector_{engine_};
  std::shared_ptr<Directory> directory_;
  WeakList<Completions> queues_;
  std::thread closer_;
  std::vector<std::shared_ptr<TimedRequest<void>>> close_requests_;
  bool has_closed_ = false;
  std::optional<Error> close_failure_;
};

// `core` is the first member of each handle, so that the node is destroyed last.

struct EndpointHandle {
  std::shared_ptr<NodeCore> core;
  std::shared_ptr<EndpointState> state;
};

struct RemoteHandle {
  struct Place {
    Import& import;
    std::uint64_t offset;  // In that region.
  };

  /// An offset beyond the segment lies beyond its last region.
  Place locate(std::uint64_t offset) const {
    if (only != nullptr) return {*only, offset};
    const std::size_t index = segment->offsets.region_at(offset);
    return {segment->regions[index], offset - segment->offsets.start(index)};
  }
  /// The result keeps the whole segment open.
  std::shared_ptr<Import> share(Import& region) const { return {segment, &region}; }

  std::shared_ptr<NodeCore> core;
  std::shared_ptr<Link> link;
  std::shared_ptr<ImportedSegment> segment;
  Import* only = segment->regions.size() == 1 ? segment->regions.data() : nullptr;
};

struct MemoryHandle {
  struct Place {
    const std::shared_ptr<Region>& region;
    std::uint64_t offset;  // In that region.
  };

  Place locate(std::uint64_t offset) const {
    const std::size_t index = regions->offsets.region_at(offset);
    return {regions->all[index], offset - regions->offsets.start(index)};
  }

  std::shared_ptr<NodeCore> core;
  std::shared_ptr<const RegionList> regions;
  Access access = Access::read_write;
  std::shared_ptr<SegmentHandle> segment{};  // Set if it was made from one.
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
    node_of(*wrapped.handle_).reactor().refuse_if_forked();
    return *wrapped.handle_;
  }

  static NodeCore& node_of(NodeCore& core) { return core; }
  static NodeCore& node_of(const auto& handle) { return *handle.core; }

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

/// Returns a request that has failed with `closed`. Call it with the node's lock held.
template <class T>
Request<T> refused(const std::shared_ptr<NodeCore>& core) {
  const auto state = std::make_shared<Result<T>>();
  core->reactor().fail(*state, node_closed_error());
  return make_request<T>(core, core->reactor(), state);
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
