// What each release wrote, which every later one must read. The files never change. A folder is
// named after the release's wire version, and only the present version's frames are read.

#include <map>
#include <sstream>

#include "farpoint/topology/topology.hpp"
#include "membership/samples.hpp"
#include "node/core.hpp"
#include "support/test.hpp"
#include "transfer/context/stats_text.hpp"
#include "transfer/wire/greeting.hpp"
#include "transfer/wire/handshake.hpp"

namespace farpoint::detail {
namespace {

std::string fixture(const std::string& name) {
  return test::read_file(test::source_path("test/formats/" + name));
}

/// A line is a key, a space and the record.
Store::Entry stored(const std::string& kind, const std::string& folder = "1") {
  std::istringstream lines(fixture(folder + "/records.txt"));
  for (std::string line; std::getline(lines, line);) {
    if (line.find(R"("kind":")" + kind + '"') == std::string::npos) continue;
    const std::size_t space = line.find(' ');
    return {line.substr(0, space), line.substr(space + 1)};
  }
  throw std::runtime_error("no record of the kind " + kind);
}

/// A line is a name and the frame in hexadecimal words.
std::vector<std::byte> frame_bytes(const std::string& name) {
  const std::string text = fixture("2/frames.txt");
  const std::size_t start = text.find('\n' + name + ' ') + name.size() + 2;
  std::string digits = text.substr(start, text.find('\n', start) - start);
  std::erase(digits, ' ');
  std::vector<std::byte> bytes;
  for (std::size_t i = 0; i < digits.size(); i += 2)
    bytes.push_back(static_cast<std::byte>(std::stoul(digits.substr(i, 2), nullptr, 16)));
  return bytes;
}

Frame frame_in(Bytes bytes) {
  return parse_frame(bytes.first(sizeof(FrameHeader)), bytes.subspan(sizeof(FrameHeader))).value();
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

TEST_CASE("the records that came with wire version 2 open whole") {
  CHECK(encode_node(decode_node(stored("node", "2"))) == encode_node(test::sample_node()));
  CHECK(encode_request(decode_request(stored("request", "2"))) ==
        encode_request(test::sample_request()));
}

TEST_CASE("a matrix and statistics of format 1 open whole") {
  const Topology topology = Topology::parse(fixture("1/matrix.json"));
  CHECK(topology.choice("cuda:0").preferred == std::vector<std::string>{"mlx5_1"});
  CHECK(topology.choice("cpu:0").others == std::vector<std::string>{"mlx5_1"});
  const Stats stats = decode_stats(fixture("1/stats.json"));
  CHECK(stats.rails.at(0).device == "eth0");
  CHECK(stats.traffic.at(0).path == Path::direct);
  CHECK(stats.traffic.at(0).bytes_received == 2);
  CHECK(stats.traffic.at(0).last_error == "lost");
}

TEST_CASE("the greeting and the challenge of wire version 2 keep their layout") {
  const Nonce nonce{std::byte{9}};
  const Greeting greeting{
      .credential = Credential::token, .encrypt = 1, .target = 0x0807060504030201, .nonce = nonce};
  const Challenge challenge{.verdict = Verdict::other_incarnation, .encrypt = 1, .nonce = nonce};
  CHECK(std::ranges::equal(bytes_of(greeting), frame_bytes("greeting")));
  CHECK(std::ranges::equal(bytes_of(challenge), frame_bytes("challenge")));
}

TEST_CASE("the frames of wire version 2 keep their numbers and layout") {
  using enum FrameType;
  const std::map<std::string, FrameType> types{
      {"hello", hello},         {"join", join},           {"open", open},
      {"revoked", revoked},     {"retract", retract},     {"hang_up", hang_up},
      {"ask_stats", ask_stats}, {"refuse", refuse},       {"welcome", welcome},
      {"opened", opened},       {"published", published}, {"revoke", revoke},
      {"credit", credit},       {"pull", pull},           {"rail", rail},
      {"dismiss", dismiss},     {"keys", keys},           {"stats", stats},
      {"ping", ping},           {"pong", pong},           {"lane_ended", lane_ended},
      {"closed", closed},       {"more_work", more_work}, {"forget_open", forget_open}};
  for (const auto& [name, type] : types) {
    CAPTURE(name);
    const std::vector<std::byte> bytes = frame_bytes(name);
    Frame frame = frame_in(bytes);
    CHECK(frame.header.type == type);
    CHECK(frame.header.lane == 0x0807060504030201);
    const Control control = take<Control>(frame.body).value();
    CHECK((control.id == 2 && control.value == 3 && text_of(frame.body) == "kv"));
  }

  const std::vector<std::byte> bytes = frame_bytes("reply");
  CHECK(frame_in(bytes).header.type == reply);
  FrameReader reader(frame_in(bytes));
  REQUIRE(reader.next());
  CHECK((reader.record().kind() == RecordKind::data && reader.record().offset == 1));
  CHECK(text_of(reader.data()) == "hi");
  REQUIRE(reader.next());
  CHECK(reader.record().kind() == RecordKind::refusal);
  CHECK(static_cast<errc>(reader.record().handle) == errc::withdrawn);
}

TEST_CASE("an owner applies a work frame of wire version 2") {
  alignas(8) std::array<std::byte, 32> memory{};
  const Node node(
      {.name = "owner", .rendezvous = "mem://formats", .transports = "self,tcp", .devices = "lo"});
  const Segment segment = node.expose("kv", memory);
  const Endpoint ep = node.connect("owner").wait();
  const RemoteSegment opened = ep.open("kv").wait();  // The frame names its handle.
  const auto& [core, endpoint] = Handles::of(ep);
  const std::vector<std::byte> bytes = frame_bytes("work");
  {
    const Reactor::Change change(core->reactor());
    core->engine().acceptor().links().at(0)->receive(frame_in(bytes));
  }
  CHECK(text_of(std::span(memory).subspan(3, 2)) == "hi");
  CHECK(memory[16] == std::byte{5});
  CHECK(node.next_notification().wait().payload == "done");
  std::array<std::byte, 2> message{};
  CHECK(node.recv(7, message).wait().size == 2);
  CHECK(text_of(message) == "ok");
  CHECK(node.probe(8).value().size == 0x20000);
}

}  // namespace
}  // namespace farpoint::detail
