#include <fstream>
#include <memory>

#include "base/system.hpp"
#include "commands.hpp"
#include "topo_view.hpp"
#include "topology/device_list.hpp"
#include "topology/file.hpp"

namespace farpoint::tools {
namespace {

struct TopoOptions {
  std::string input;
  std::string devices = environment("FARPOINT_DEVICES");
  std::string svg;
  bool json = false;
};

TopoView read_view(const TopoOptions& options) {
  // UCX_NET_DEVICES speaks of this machine, which --input may not describe.
  const bool from_ucx = options.devices.empty() && options.input.empty();
  const std::vector<std::string> devices =
      split_list(from_ucx ? topology::ucx_net_devices() : options.devices);
  const std::string file = options.input.empty() ? environment("FARPOINT_TOPOLOGY") : options.input;
  if (file.empty()) return view_of(topology::this_machine(), devices);
  return topology::with_file(file, [&](std::string_view text) {
    // --input may describe another machine, so it is not matched with this one's NICs. The file in
    // FARPOINT_TOPOLOGY is read as a node here would read it.
    if (topology::is_xml(text)) {
      return view_of(options.input.empty() ? topology::this_machine_by_xml(text)
                                           : topology::machine_from_xml(text),
                     devices);
    }
    const bool elsewhere = !options.input.empty() && devices.empty();
    return view_of(elsewhere ? Topology::parse(text) : TopologyBuilder::from_matrix(text, devices));
  });
}

void run_topo(const TopoOptions& options) {
  const TopoView view = [&] {
    try {
      return read_view(options);
    } catch (const Error& error) {
      throw std::runtime_error(error.what());  // A bad file is not a usage error.
    }
  }();
  if (!options.svg.empty()) {
    const std::string picture = to_svg(view);
    std::ofstream file(options.svg);
    if (!(file << picture << std::flush)) throw system_error("cannot write " + quote(options.svg));
  }
  write_output(options.json ? view.topology.to_json() : to_text(view));
}

}  // namespace

Command topo_command() {
  const auto options = std::make_shared<TopoOptions>();
  return {
      .name = "topo",
      .summary = "Show which NICs suit which memory",
      .example = "farpoint topo --input machine.xml --svg machine.svg",
      .options = {{"--input", "FILE",
                   "Read hwloc's or NCCL's XML, or a NIC matrix, not this machine",
                   into(options->input)},
                  {"--devices", "LIST", "Use only these NICs, or after ^ leave these out",
                   into(options->devices)},
                  {"--json", "", "Print only the NIC matrix, as JSON", into(options->json)},
                  {"--svg", "FILE", "Also draw the topology into this file", into(options->svg)}},
      .run = [options] { run_topo(*options); },
  };
}

}  // namespace farpoint::tools
