#pragma once

#include <functional>
#include <map>
#include <set>

#include "transfer/memory/region.hpp"
#include "transfer/progress/list.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

class Engine;
class IncomingLink;

/// One of this node's segments.
struct Export {
  bool listed() const { return !hidden && !unlisted && !withdrawn; }
  /// No peer touches it, now or later.
  bool released() const { return withdrawn && importers.empty(); }

  SegmentInfo info;
  std::byte* bytes = nullptr;
  bool on_device = false;
  std::shared_ptr<void> backing;  // It may run the program's code, so it never ends under the lock.
  std::shared_ptr<Region> region;
  bool hidden = false;
  bool unlisted = false;
  bool withdrawn = false;
  bool orphaned = false;                             // Its Segment is gone.
  std::map<IncomingLink*, std::uint32_t> importers;  // With the handle that each knows it by.
  std::vector<std::function<void()>> when_released;
};

/// The segments that peers can open, and who has. Guarded by the node's lock.
class Exports {
 public:
  explicit Exports(Engine& engine) : engine_(engine) {}

  /// Registers it with every rail. Throws `name_taken`.
  void add(const std::shared_ptr<Export>& segment);
  void reveal(Export& segment);
  /// Frees the name and asks the importers to let go.
  void withdraw(Export& segment);

  /// If there is none, `link` gets news of the next segment that is published.
  std::shared_ptr<Export> find(std::string_view name, IncomingLink& link);
  void let_go(Export& segment, IncomingLink& link);
  void forget(IncomingLink& link) { curious_.erase(&link); }

  /// Gives every segment a key on a rebuilt rail, and returns them. If it throws, none has changed.
  std::vector<std::shared_ptr<Export>> move_to(const Domain& domain);

 private:
  void release(Export& segment);

  Engine& engine_;
  std::map<std::string, std::shared_ptr<Export>, std::less<>> by_name_;
  std::set<IncomingLink*> curious_;
  std::uint64_t generations_ = 0;
};

}  // namespace farpoint::detail
