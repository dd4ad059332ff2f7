#include "node_options.hpp"

#include <climits>

#include "base/network.hpp"
#include "membership/names.hpp"
#include "node/settings.hpp"
#include "rendezvous/backends.hpp"

namespace farpoint::tools {

void add_node_options(Command& command, NodeOptions& options) {
  command.options.insert(
      command.options.end(),
      {{"--rendezvous", "URL",
        "The job's store, or none (default: a private directory on this host)",
        into(options.rendezvous)},
       {"--listen", "ADDRESS", "Where the node accepts links: HOST, HOST:PORT, :PORT or :PORT-PORT",
        into(options.listen)},
       {"--advertise", "LIST", "What peers dial: HOST, HOST:PORT or :PORT (default: its own)",
        into(options.advertise)},
       {"--encrypt", "", "Use TLS 1.3 on the network, and no RDMA",
        [&options](const std::string&) { options.encrypt = true; }},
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
       {"--threads", "N", "How many threads move bytes over the network (default: 1)",
        [&options](const std::string& text) {
          options.threads =
              static_cast<unsigned>(std::min<std::uint64_t>(parse_count(text), UINT_MAX));
        }},
       {"--timeout", "TIME", "How long to wait without progress (default: 30s)",
        into(options.timeout, parse_duration)}});
}

Duration timeout_of(const NodeOptions& options) { return *detail::with_defaults(options).timeout; }

bool has_store(const NodeOptions& options) {
  return !rendezvous::means_no_store(detail::with_defaults(options).rendezvous);
}

bool uses_network(NodeOptions options) {
  options.listen.clear();
  return detail::Settings(std::move(options)).engine.listen.has_value();
}

void require_store_or_token(const NodeOptions& options) {
  if (has_store(options) || !detail::with_defaults(options).token.empty()) return;
  throw Error(errc::invalid_argument,
              "without a store, both sides need the same secret in FARPOINT_TOKEN");
}

NodeOptions for_dialling(NodeOptions options) {
  // With a store, a peer that this node cannot dial may still dial this node.
  if (!has_store(options) && detail::with_defaults(options).listen.empty() && uses_network(options))
    options.listen = "127.0.0.1";
  return options;
}

std::vector<std::string> addresses_of(const detail::NodeInfo& node) {
  std::vector<std::string> addresses;
  for (const detail::NodeAddress& each : node.addresses)
    addresses.push_back(format_host_port(each.host, each.port));
  return addresses;
}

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

}  // namespace farpoint::tools
