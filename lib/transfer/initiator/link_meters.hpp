#pragma once

#include "transfer/initiator/lanes.hpp"

namespace farpoint::detail {

/// Finds the counters of an outgoing link's lanes and paths. Guarded by the node's lock.
class LinkMeters {
 public:
  LinkMeters(LinkBase& link, Lanes& lanes) : link_(link), lanes_(lanes) {}

  /// `import` may be null. It supplies the reason why the path was chosen.
  Traffic& of(Lane& lane, Path path, const Import* import) {
    Traffic*& meter = lane.meters[static_cast<std::size_t>(path)];
    if (meter == nullptr) meter = make(lane, path, import);
    return *meter;
  }
  /// Makes the counters for a segment that has just been opened.
  void opened(Import& import);
  /// Moves the counts of the import's Gate into the node's counters. Call it every few seconds.
  void collect(Import& import);

  void ended(const Operation& operation);
  void failed(const Error& why);
  void add_in_flight(const Operation& operation);

 private:
  Traffic* make(const Lane& lane, Path path, const Import* import);
  Traffic* meter_of(const Operation& operation);

  LinkBase& link_;
  Lanes& lanes_;
  std::vector<std::shared_ptr<Traffic>> held_;
};

}  // namespace farpoint::detail
