#include <memory>

#include "commands.hpp"
#include "node_options.hpp"
#include "signals.hpp"
#include "transfer/wire/handshake.hpp"

namespace farpoint::tools {
namespace {

struct ExposeArguments {
  NodeOptions node;
  SegmentName name;
  std::optional<std::uint64_t> size;
  std::string file;
  bool read_only = false;
};

std::string address_list(const Node& node) {
  const std::string list = join(addresses_of(detail::decode_card(node.card())));
  if (!list.empty()) return escape(list);
  throw Error(errc::invalid_argument,
              "without a store, peers need an address to dial; add tcp to --transports");
}

void expose(ExposeArguments arguments) {
  if (arguments.size.has_value() == !arguments.file.empty()) {
    throw Error(errc::invalid_argument, "give either --size or --file");
  }
  require_store_or_token(arguments.node);
  arguments.node.name = arguments.name.node;
  const Node node(arguments.node);
  const StopSignals stop;
  const SegmentOptions options{.access =
                                   arguments.read_only ? Access::read_only : Access::read_write};
  const Segment segment = arguments.size
                              ? node.allocate(arguments.name.segment, *arguments.size, options)
                              : node.expose_file(arguments.name.segment, arguments.file, options);
  segment.publish().wait();
  print("ready {} ({}{}){}\n", arguments.name.text(), format_size(segment.bytes().size()),
        arguments.read_only ? ", read-only" : "",
        has_store(arguments.node) ? "" : " at " + address_list(node));
  stop.wait();
  segment.withdraw().wait();
}

}  // namespace

Command expose_command() {
  const auto arguments = std::make_shared<ExposeArguments>();
  Command command{
      .name = "expose",
      .summary = "Serve memory or a file as a segment, until signalled",
      .example =
          "farpoint expose decode/kv --size 1GiB\n"
          "  FARPOINT_TOKEN=secret farpoint expose decode/kv --size 1GiB --rendezvous none "
          "--listen :7400",
      .options = {{"NODE/SEGMENT", "", "The names of the new node and its segment",
                   into(arguments->name, SegmentName::parse)},
                  {"--size", "SIZE", "Allocate this much zeroed memory",
                   into(arguments->size, parse_size)},
                  {"--file", "FILE", "Map this file; peers' writes change it",
                   into(arguments->file)},
                  {"--read-only", "", "Refuse writes and atomics", into(arguments->read_only)}},
      .run = [arguments] { expose(*arguments); },
  };
  add_node_options(command, arguments->node);
  return command;
}

}  // namespace farpoint::tools
