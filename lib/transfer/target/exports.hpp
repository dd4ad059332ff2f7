#pragma once

#include <functional>
#include <map>
#include <set>

#include "transfer/context/node_context.hpp"
#include "transfer/wire/handshake.hpp"

namespace farpoint::detail {

/// What Exports needs of an incoming link that has opened segments.
class Importer {
 public:
  virtual const Peer& peer() const = 0;
  /// Asks the initiator to stop using a segment. It answers through `Exports::remove_importer`.
  virtual void revoke(std::uint32_t handle) = 0;
  /// Tells the initiator that a segment has been published, so that it asks for it again.
  virtual void tell_published() = 0;
  /// Stops applying frames. The lanes stay open for up to `linger`, so that the initiator gets its
  /// last acknowledgements. Segments that it may have mapped are held until it closes the link.
  virtual void end(std::string why, Duration linger) = 0;

 protected:
  ~Importer() = default;
};

/// One of this node's segments.
struct Export {
  bool listed() const { return !hidden && !unlisted && !withdrawn; }
  /// Whether no peer can touch its memory, now or later.
  bool released() const { return withdrawn && importers.empty(); }

  SegmentInfo info;
  std::byte* bytes = nullptr;
  bool on_device = false;
  std::shared_ptr<void> backing;  // May run the program's code, so never free it under the lock.
  std::shared_ptr<Region> region;
  bool hidden = false;
  bool unlisted = false;
  bool withdrawn = false;
  bool orphaned = false;                         // The program has dropped its Segment.
  std::map<Importer*, std::uint32_t> importers;  // Each link's handle for this segment.
  std::vector<std::function<void()>> when_released;
};

/// The segments that peers can open, and the links that opened each. Guarded by the node's lock.
class Exports {
 public:
  explicit Exports(NodeContext& node) : node_(node) {}

  /// Registers the segment with every rail. Throws `name_taken`.
  void add(const std::shared_ptr<Export>& segment);
  void reveal(Export& segment);
  /// Frees the name, and asks every importer to release the segment.
  void withdraw(Export& segment);

  /// Returns null if there is no such segment, and tells `link` when the next one is published.
  std::shared_ptr<Export> find(std::string_view name, Importer& link);
  void remove_importer(Export& segment, Importer& link);
  void forget(Importer& link) { awaiting_publication_.erase(&link); }

  /// Gives every segment a key on a rebuilt rail, and returns them. If it throws, none has changed.
  std::vector<std::shared_ptr<Export>> move_to(const Domain& domain);

 private:
  void release(Export& segment);

  NodeContext& node_;
  std::map<std::string, std::shared_ptr<Export>, std::less<>> by_name_;
  std::set<Importer*> awaiting_publication_;
  std::uint64_t generations_ = 0;
};

}  // namespace farpoint::detail
