#pragma once

#include <functional>
#include <map>
#include <set>

#include "transfer/context/node_context.hpp"
#include "transfer/target/grants.hpp"
#include "transfer/wire/handshake.hpp"

namespace farpoint::detail {

/// The segments that peers can open, and the links that opened each. Guarded by the node's lock.
class Exports {
 public:
  using Registrations = std::map<std::shared_ptr<Export>, std::vector<ucp::Memory>>;

  explicit Exports(NodeContext& node) : node_(node), grants_(node.loop) {}

  Grants& grants() { return grants_; }

  /// Registers the segment with every rail. Throws `name_taken`, or `too_large` for its record.
  void add(const std::shared_ptr<Export>& segment);
  void reveal(Export& segment);
  /// Frees the name, revokes the grants, and asks every importer to release the segment.
  void withdraw(Export& segment);
  /// For a node whose links have ended: withdraws and releases every segment.
  void close();

  /// Returns null if there is no such segment, and then tells `link` once it is published, unless
  /// `forget` has been called for its open `id`.
  std::shared_ptr<Export> find(std::string_view name, Importer& link, std::uint64_t id);
  void remove_importer(Export& segment, Importer& link);
  void forget(std::string_view name, Importer& link, std::uint64_t id);
  void forget(Importer& link) { awaiting_publication_.erase(&link); }

  /// Registers the segments with a rail that is not in use yet, and then calls `use` with the lock
  /// held. One thread at a time may call it, without the lock. No segment is released meanwhile.
  void register_unlocked(Reactor& reactor, const Domain& domain,
                         const std::function<void(const Registrations&)>& use);
  /// Gives every segment a key on a new rail, and returns them. It registers those that `made`
  /// lacks. If it throws, none has changed.
  std::vector<std::shared_ptr<Export>> move_to(const Domain& domain, const Registrations& made);

 private:
  void release(Export& segment);

  NodeContext& node_;
  Grants grants_;
  std::map<std::string, std::shared_ptr<Export>, std::less<>> by_name_;
  // The name and id of each open that waits.
  std::map<Importer*, std::set<std::pair<std::string, std::uint64_t>>> awaiting_publication_;
  WeakList<Export> all_;  // Also those that are withdrawn.
  std::uint64_t generations_ = 0;
};

}  // namespace farpoint::detail
