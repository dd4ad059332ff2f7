#include "node_options.hpp"

#include "membership/names.hpp"
#include "node/settings.hpp"

namespace farpoint::tools {

void add_node_options(Command& command, NodeOptions& options) {
  command.options.insert(
      command.options.end(),
      {{"--rendezvous", "URL", "The job's store (default: a private directory on this host)",
        into(options.rendezvous)},
       {"--transports", "LIST", "For example shm,tcp (default: the best that work)",
        into(options.transports)},
       {"--devices", "LIST", "For example mlx5_0,eth0 (default: what the topology offers)",
        into(options.devices)},
       {"--path",
        "PATH",
        "auto, mapped, direct or carried (default: auto)",
        into(options.path, parse_path),
        false,
        {"auto", "mapped", "direct", "carried"}},
       {"--timeout", "TIME", "How long to wait without progress (default: 30s)",
        into(options.timeout, parse_duration)}});
}

Duration timeout_of(const NodeOptions& options) { return *detail::with_defaults(options).timeout; }

SegmentName SegmentName::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  if (slash == std::string_view::npos || slash == 0 || slash + 1 == text.size()) {
    throw make_error(errc::invalid_argument, "{} does not name a segment; write it like decode/kv",
                     quote(text));
  }
  SegmentName name{std::string(text.substr(0, slash)), std::string(text.substr(slash + 1))};
  // Check the names now, so that a bad one does not first wait for the peer.
  detail::check_name("node", name.node);
  detail::check_name("segment", name.segment);
  return name;
}

std::string SegmentName::text() const { return escape(node + "/" + segment); }

Target::Target(const NodeOptions& options, const SegmentName& name)
    : title(name.text()),
      node(options),
      endpoint(node.connect(name.node).wait()),
      segment(endpoint.open(name.segment).wait()) {}

void Target::require_inside(std::uint64_t offset, std::uint64_t size) const {
  if (offset > segment.size()) {
    throw make_error(errc::out_of_bounds, "offset {} is out of bounds: {} has {} bytes", offset,
                     title, segment.size());
  }
  if (size > segment.size() - offset) {
    throw make_error(errc::out_of_bounds,
                     "{} bytes at offset {} are out of bounds: {} has {} bytes, so at most {} fit",
                     size, offset, title, segment.size(), segment.size() - offset);
  }
}

}  // namespace farpoint::tools
