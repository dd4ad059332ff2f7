#include <algorithm>
#include <cstdio>
#include <map>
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
  bool all = false;
};

// A node with more segments than this has them folded into at most this many lines.
constexpr std::size_t most_lines = 8;

/// One line of the table, for one segment or for several.
struct Fold {
  void add(const Fold& other) {
    count += other.count;
    size += other.size;
    read_only += other.read_only;
  }

  std::string name;
  std::size_t count = 0;
  std::uint64_t size = 0;
  std::size_t read_only = 0;
};

/// Replaces each number in a name with `*`.
std::string pattern_of(std::string_view name) {
  std::string pattern;
  bool in_number = false;
  for (const char c : name) {
    const bool digit = c >= '0' && c <= '9';
    if (!std::exchange(in_number, digit) || !digit) pattern += digit ? '*' : c;
  }
  return pattern;
}

/// Joins the segments whose names differ only in numbers, and then those that still do not fit.
std::vector<Fold> lines_of(const std::vector<SegmentInfo>& segments, bool folded) {
  std::vector<Fold> lines;
  std::map<std::string, std::size_t> places;
  for (const SegmentInfo& segment : segments) {
    const Fold one{segment.name, 1, segment.length, segment.access == Access::read_only ? 1U : 0U};
    const auto [place, is_new] =
        places.try_emplace(folded ? pattern_of(segment.name) : segment.name, lines.size());
    if (is_new) {
      lines.push_back(one);
    } else {
      lines[place->second].name = place->first;
      lines[place->second].add(one);
    }
  }
  for (; folded && lines.size() > most_lines; lines.pop_back()) {
    lines[most_lines - 1].name = "...";
    lines[most_lines - 1].add(lines.back());
  }
  return lines;
}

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

void print_table(const JobListing& job, const LsArguments& arguments) {
  bool any_folded = false;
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
    for (const Fold& line : lines_of(segments, !arguments.all && segments.size() > most_lines)) {
      any_folded |= line.count > 1;
      add(escape(line.name) + (line.count > 1 ? fmt::format(" ({})", line.count) : ""),
          format_size(line.size),
          line.read_only == 0            ? "read-write"
          : line.read_only == line.count ? "read-only"
                                         : "mixed");
    }
  }
  write_output(format_table(lines));
  if (any_folded) std::fputs("farpoint ls: some segments are folded; --all lists each\n", stderr);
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
    print_table(job, arguments);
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
                  {"--all", "", "Give every segment its own line, however many a node has",
                   into(arguments->all)},
                  {"--wait", "N", "First wait, up to the timeout, until N nodes are there",
                   into(arguments->wait, parse_count)}},
      .run = [arguments] { ls(*arguments); },
  };
  // `ls` accepts all node options, so that a script can pass the same ones to every command.
  add_node_options(command, arguments->node);
  return command;
}

}  // namespace farpoint::tools
