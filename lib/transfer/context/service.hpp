#pragma once

#include <map>

#include "transfer/wire/frames.hpp"

namespace farpoint::detail {

class IncomingLink;
class Link;

/// A protocol of the library's own that runs over a node's links, apart from the program's
/// notifications and messages. Its frames keep their order within a link, and use no credit, so it
/// must bound what it sends itself. The threads that drive progress call it, with the node's lock
/// held.
class Service {
 public:
  /// `from` is the id of the peer's service.
  virtual void requested(IncomingLink& link, std::uint64_t from, Bytes body) = 0;
  /// An empty body says that the peer has no service `from`.
  virtual void answered(Link& link, std::uint64_t from, Bytes body) = 0;
  virtual void link_failed(Link& link) = 0;

 protected:
  ~Service() = default;
};

/// By their random ids.
using Services = std::map<std::uint64_t, Service*>;

}  // namespace farpoint::detail
