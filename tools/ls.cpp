#include <algorithm>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "membership/listing.hpp"
#include "node/settings.hpp"
#include "node_options.hpp"
#include "table.hpp"

namespace farpoint::tools {
namespace {

using detail::JobListing;
using detail::SegmentInfo;

struct LsArguments {
  NodeOptions node;
  std::uint64_t wait = 0;
  bool json = false;
};

/// This is text, because many JSON readers round numbers above 53 bits.
std::string incarnation_of(const Peer& peer) { return fmt::format("{:016x}", peer.incarnation); }

void print_json(const JobListing& job, const std::string& url) {
  using Json = nlohmann::ordered_json;
  Json nodes = Json::array();
  for (const auto& [info, listed] : job.nodes) {
    Json segments = Json::array();
    for (const SegmentInfo& segment : listed) {
      segments.push_back({{"name", segment.name},
                          {"size", segment.length},
                          {"read_only", segment.access == Access::read_only},
                          {"location", segment.location}});
    }
    nodes.push_back({{"name", info.peer.name},
                     {"incarnation", incarnation_of(info.peer)},
                     {"host", info.peer.host},
                     {"pid", info.peer.pid},
                     {"ucx_version", info.ucx_version},
                     {"addresses", addresses_of(info)},
                     {"segments", std::move(segments)}});
  }
  Json damaged = Json::array();
  for (const JobListing::Damage& damage : job.damaged) damaged.push_back(damage.reason);
  const Json all{{"rendezvous", url}, {"nodes", std::move(nodes)}, {"damaged", std::move(damaged)}};
  // The output is ASCII, so that no name can send control sequences to a terminal.
  print("{}\n", all.dump(-1, ' ', true, Json::error_handler_t::replace));
}

void print_table(const JobListing& job) {
  std::vector<std::vector<std::string>> lines{
      {"NODE", "INCARNATION", "HOST", "PID", "SEGMENT", "SIZE", "ACCESS", "ADDRESSES"}};
  for (const auto& [info, segments] : job.nodes) {
    // The addresses come last, so that the other columns keep their places for scripts.
    const std::string addresses =
        info.addresses.empty() ? "-" : escape(join(addresses_of(info), ","));
    const auto add = [&lines, &addresses, &peer = info.peer](std::string name, std::string size,
                                                             std::string access) {
      lines.push_back({escape(peer.name), incarnation_of(peer), escape(peer.host),
                       std::to_string(peer.pid), std::move(name), std::move(size),
                       std::move(access), addresses});
    };
    if (segments.empty()) add("-", "-", "-");
    for (const SegmentInfo& segment : segments) {
      add(escape(segment.name), format_size(segment.length),
          segment.access == Access::read_only ? "read-only" : "read-write");
    }
  }
  write_output(format_table(lines));
}

void ls(const LsArguments& arguments) {
  const NodeOptions options = detail::with_defaults(arguments.node);
  const Duration timeout = *options.timeout;
  const std::shared_ptr<Store> store =
      open_store(options.rendezvous, {.timeout = std::min(timeout, StoreOptions().timeout)});
  const JobListing job = detail::await_job(*store, arguments.wait, deadline_after(timeout));

  for (const JobListing::Damage& damage : job.damaged) {
    std::fprintf(stderr, "farpoint ls: %s\n", damage.reason.c_str());
  }
  if (arguments.json) {
    print_json(job, store->url());
  } else if (job.nodes.empty()) {
    std::fprintf(stderr, "farpoint ls: no nodes in %s\n", escape(store->url()).c_str());
  } else {
    print_table(job);
  }
  if (job.nodes.size() < arguments.wait) {
    throw make_error(errc::timed_out,
                     "only {} of {} nodes are in {} after {}; start the others with that "
                     "rendezvous, or raise --timeout",
                     job.nodes.size(), arguments.wait, escape(store->url()),
                     format_duration(timeout));
  }
}

}  // namespace

Command ls_command() {
  const auto arguments = std::make_shared<LsArguments>();
  Command command{
      .name = "ls",
      .summary = "List the job's nodes and their segments",
      .example = "farpoint ls --wait 2 --timeout 10s",
      .options = {{"--json", "", "Print one JSON object on one line", into(arguments->json)},
                  {"--wait", "N", "First wait, up to the timeout, until N nodes are there",
                   into(arguments->wait, parse_count)}},
      .run = [arguments] { ls(*arguments); },
  };
  // `ls` accepts all node options, so that a script can pass the same ones to every command.
  add_node_options(command, arguments->node);
  return command;
}

}  // namespace farpoint::tools
