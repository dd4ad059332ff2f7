// What each release wrote, which every later one must read. The files never change. Frames are not
// stored, so no later version of the wire has to read those of `frames.txt`.

#include <sstream>

#include "farpoint/topology/topology.hpp"
#include "membership/samples.hpp"
#include "support/test.hpp"
#include "transfer/context/stats_text.hpp"
#include "transfer/wire/handshake.hpp"

namespace farpoint::detail {
namespace {

std::string fixture(const std::string& name) {
  return test::read_file(test::source_path("test/formats/1/" + name));
}

/// A line is a key, a space and the record.
Store::Entry stored(const std::string& kind) {
  std::istringstream lines(fixture("records.txt"));
  for (std::string line; std::getline(lines, line);) {
    if (line.find(R"("kind":")" + kind + '"') == std::string::npos) continue;
    const std::size_t space = line.find(' ');
    return {line.substr(0, space), line.substr(space + 1)};
  }
  throw std::runtime_error("no record of the kind " + kind);
}

TEST_CASE("the records of format 1 open whole") {
  // Encoding both compares every field, those that are added later too.
  CHECK(encode_node(decode_node(stored("node"))) == encode_node(test::released_node()));
  CHECK(decode_node(stored("node")).presence.addresses == test::released_node().presence.addresses);
  const SegmentRecord segment = decode_segment(stored("segment"));
  CHECK(segment.node == "decode");
  CHECK(encode(segment.info) == encode(test::sample_segment()));
  CHECK(encode_tombstone(decode_tombstone(stored("tombstone"))) ==
        encode_tombstone(test::sample_node().info.peer));
  CHECK(decode_round(stored("round")) == 9);
  CHECK(encode_arrival("step", 9, decode_arrival(stored("arrival"))) ==
        encode_arrival("step", 9, {"decode", 3, test::released_node().presence}));
  const Outcome outcome = decode_outcome(stored("outcome"));
  CHECK(outcome.kind == Outcome::Kind::released);
  CHECK(outcome.members == std::vector<std::uint64_t>{1, 0xfedcba9876543210});
  CHECK(stored("node").key == keys::node("decode"));
}

TEST_CASE("a matrix and statistics of format 1 open whole") {
  const Topology topology = Topology::parse(fixture("matrix.json"));
  CHECK(topology.choice("cuda:0").preferred == std::vector<std::string>{"mlx5_1"});
  CHECK(topology.choice("cpu:0").others == std::vector<std::string>{"mlx5_1"});
  const Stats stats = decode_stats(fixture("stats.json"));
  CHECK(stats.rails.at(0).device == "eth0");
  CHECK(stats.traffic.at(0).path == Path::direct);
  CHECK(stats.traffic.at(0).bytes_received == 2);
  CHECK(stats.traffic.at(0).last_error == "lost");
}

}  // namespace
}  // namespace farpoint::detail
