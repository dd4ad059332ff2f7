#include <nlohmann/json.hpp>
#include <sstream>

#include "farpoint/transfer/limits.hpp"
#include "membership/names.hpp"
#include "membership/samples.hpp"
#include "support/test.hpp"
#include "transfer/wire/checksummed_json.hpp"
#include "transfer/wire/handshake.hpp"

namespace farpoint::test {
namespace {

using namespace detail;

Store::Entry node_entry(std::string value) { return {keys::node("decode"), std::move(value)}; }

// The record with one piece of its text replaced, under a checksum that is right again.
std::string edited(const std::string& record, const std::string& from, const std::string& to) {
  std::string members = record.substr(record.find(',') + 1);
  return with_checksum(members.replace(members.find(from), from.size(), to));
}

// The records that release 0.1.0 wrote to the store, one of each kind.
std::vector<Store::Entry> released_records() {
  std::vector<Store::Entry> records;
  std::istringstream lines(read_file(source_path("test/formats/1/records.txt")));
  for (std::string key, value; lines >> key >> value;) {
    if (key != "-") records.push_back({key, value});
  }
  REQUIRE(records.size() == 6);
  return records;
}

// Decodes a record of any kind and encodes it again.
std::string rewritten(const Store::Entry& entry) {
  const std::string& key = entry.key;
  if (key.starts_with("requests/")) return encode_request(decode_request(entry));
  if (key.starts_with(keys::tombstones)) return encode_tombstone(decode_tombstone(entry));
  if (key.starts_with(keys::nodes)) return encode_node(decode_node(entry));
  if (key.starts_with(keys::segments)) return encode_segment("decode", decode_segment(entry).info);
  if (key.ends_with("/round"))
    return encode_round("step", decode_round(entry), decode_tally(entry));
  if (key.find("/released/") != key.npos) return encode_released("step", decode_released(entry));
  if (key.ends_with("/outcome")) return encode_outcome("step", 9, decode_outcome(entry));
  return encode_arrival("step", 9, decode_arrival(entry));
}

// One record of each kind, as this release writes it.
std::vector<Store::Entry> current_records() {
  std::vector<Store::Entry> records = released_records();
  for (Store::Entry& entry : records) entry.value = rewritten(entry);
  records.at(0) = node_entry(encode_node(sample_node()));
  const PeerRequest request = sample_request();
  records.push_back({keys::request(request.target, request.incarnation), encode_request(request)});
  records.push_back({keys::round("step"),
                     encode_round("step", 9, Tally{"decode", sample_node().presence, 2, 3, 4})});
  records.push_back({keys::released("step", 7, 1), encode_released("step", {7, 1, {5, 9}})});
  return records;
}

}  // namespace

TEST_CASE("every record still has each field that release 0.1.0 requires, with the same value") {
  for (const Store::Entry& entry : released_records()) {
    auto released = nlohmann::json::parse(entry.value);
    auto written = nlohmann::json::parse(rewritten(entry));
    released.erase("crc32");
    if (released.contains("presence")) released["presence"] = nlohmann::json::array();
    for (const auto& change : nlohmann::json::diff(released, written)) {
      INFO(entry.key << ": " << change.dump());
      CHECK(change.at("op") == "add");
    }
  }
}

TEST_CASE("every field of every record refuses a value of the wrong type, sign, size or depth") {
  const std::string deep = std::string(50'000, '[') + std::string(50'000, ']');
  const std::string long_text = '"' + std::string(180'000, 'A') + '"';
  const Strings values{"null", "true",   "-1",       "1.5", "1e3",    "18446744073709551616",
                       "{}",   "[null]", "\"\xff\"", deep,  long_text};
  // Parsing the two long values takes a second under a sanitizer, which therefore gets a sample.
  const std::size_t sample = time_scale() > 1 ? 7 : 1;
  std::size_t long_values = 0;
  for (const Store::Entry& entry : current_records()) {
    const std::string members = entry.value.substr(entry.value.find(',') + 1);
    for (std::size_t end = 0; (end = members.find("\":", end)) != std::string::npos;) {
      end += 2;
      if (members.substr(0, end).ends_with(R"("presence":)")) continue;  // Only 0.1.0 reads it.
      for (const std::string& value : values) {
        if (members.compare(end, value.size(), value) == 0) continue;  // It is a boolean.
        if (value.size() > 100 && long_values++ % sample != 0) continue;
        INFO(members.substr(0, end) << value.substr(0, 24));
        const std::string text = std::string(members).insert(end, value + R"(,"replaced":)");
        REQUIRE(error_of([&] { rewritten({entry.key, with_checksum(text)}); }) == errc::bad_record);
      }
    }
  }
}

TEST_CASE("a node's record is read up to each documented limit, and refused past it") {
  using Resize = void (*)(NodeRecord&, std::size_t);
  const std::vector<std::pair<std::size_t, Resize>> cases{
      {128 << 10, [](auto& node, auto size) { node.info.peer.metadata.resize(size); }},
      {64 << 10, [](auto& node, auto size) { node.info.rails[0].address.resize(size); }},
      {256, [](auto& node, auto size) { node.info.rails.resize(size); }},
      {1024, [](auto& node, auto size) { node.info.matrix["cpu:0"].others.resize(size); }},
      {1024, [](auto& node, auto size) { node.info.matrix["cpu:0"].others[0].resize(size); }},
      {1024, [](auto& node, auto size) { node.info.peer.host.resize(size); }},
      {1024, [](auto& node, auto size) { node.info.key.resize(size); }},
      {64, [](auto& node, auto size) { node.info.addresses.resize(size); }}};
  for (const auto& [limit, resize] : cases) {
    NodeRecord node = sample_node();
    resize(node, limit);
    CHECK(rewritten(node_entry(encode_node(node))) == encode_node(node));
    resize(node, limit + 1);
    CHECK(error_of([&] { decode_node(node_entry(encode_node(node))); }) == errc::bad_record);
  }
}

TEST_CASE("a node's record keeps every field") {
  const NodeRecord sent = sample_node();
  const NodeRecord read = decode_node(node_entry(encode_node(sent)));
  CHECK(read.info.peer.name == "decode");
  CHECK(read.info.peer.incarnation == sent.info.peer.incarnation);
  CHECK(read.info.peer.host == "host");
  CHECK(read.info.peer.pid == 77);
  CHECK(read.info.peer.metadata == sent.info.peer.metadata);
  CHECK(read.info.place == sent.info.place);
  CHECK(read.info.wire_version == 3);
  CHECK(read.info.ucx_version == "1.13.1");
  CHECK(read.info.local_transports == sent.info.local_transports);
  CHECK(read.info.matrix == sent.info.matrix);
  CHECK(read.info.rails == sent.info.rails);
  CHECK(read.presence.start_time == 13);
  CHECK(read.presence.born == 14);
  CHECK(read.info.addresses == sent.info.addresses);
  CHECK(read.presence.addresses == sent.info.addresses);
  CHECK(read.info.tcp);
  CHECK(read.info.key == sent.info.key);
  CHECK(read.lease == sent.lease);
}

TEST_CASE("a segment's record keeps every field") {
  // Its checksum is that of Python's zlib.crc32, and its rkey that of base64.b64encode.
  const std::string text =
      R"({"crc32":"c1a858e9","access":"read_only","address":"ffff800000001000",)"
      R"("arena_offset":8192,"atomic_rail":6,"atomics":"nic","format":1,"generation":5,)"
      R"("incarnation":"fedcba9876543210","keys":[{"generation":2,"rail":1,"rkey":"AAEC/g=="}],)"
      R"("kind":"segment","length":4096,"location":"cpu:1","name":"kv"})";
  CHECK(encode(sample_segment()) == text);
  CHECK(encode(decode_segment(text)) == text);
}

TEST_CASE("metadata of every padding, up to its limit, survives a record") {
  for (const std::size_t size : {0UL, 1UL, 2UL, 3UL, limits::metadata_size}) {
    NodeRecord node = sample_node();
    node.info.peer.metadata.resize(size);
    for (std::size_t i = 0; i < size; ++i) node.info.peer.metadata[i] = static_cast<char>(i);
    CHECK(decode_node(node_entry(encode_node(node))).info.peer.metadata == node.info.peer.metadata);
  }
}

TEST_CASE("any flipped bit or cut in a record gives bad_record") {
  const std::string good = encode(sample_segment());
  for (std::size_t i = 0; i < good.size(); ++i) {
    REQUIRE(error_of([&] { decode_segment(good.substr(0, i)); }) == errc::bad_record);
    for (unsigned bit = 0; bit < 8; ++bit) {
      std::string bad = good;
      bad[i] = static_cast<char>(static_cast<unsigned char>(bad[i]) ^ (1U << bit));
      REQUIRE(error_of([&] { decode_segment(bad); }) == errc::bad_record);
    }
  }
}

TEST_CASE("unknown fields are ignored, however deep, and covered by the checksum") {
  const std::string deep = std::string(200'000, '[') + std::string(200'000, ']');
  std::string record =
      edited(encode_node(sample_node()), R"("host")", R"("novel":1,"deep":)" + deep + R"(,"host")");
  CHECK(decode_node(node_entry(record)).info.peer.host == "host");
  record[record.find("novel")] = 'N';
  CHECK_THAT(message_of([&] { decode_node(node_entry(record)); }), contains("checksum"));
}

TEST_CASE("a record with a right checksum and a wrong field is refused, naming the field") {
  struct Edit {
    std::string from;
    std::string to;
    std::string cause;
  };
  const std::vector<Edit> edits{
      {R"("format":1)", R"("format":2)", "format 2"},
      {R"("kind":"segment")", R"("kind":"node")", "not a segment record"},
      {R"("length":4096)", R"("length":-1)", "length"},
      {R"("length":4096)", R"("length":1.5)", "length"},
      {R"("length":4096)", R"("length":18446744073709551615)", "length"},
      {R"("length":4096,)", "", "\"length\" is missing"},
      {R"("rail":1)", R"("rail":4294967296)", "rail"},
      {"AAEC/g==", "AAEC/g=", "base64"},
      {"AAEC/g==", R"(AAEC\u0000AAA)", "base64"},
      {"ffff800000001000", "0x10", "address"},
      {"read_only", "write_only", "access"},
      {R"("kv")", '"' + std::string(256, 'x') + '"', "name"},
      {R"("keys":[)", R"("keys":[7,)", "rail"},
      {R"("kv"})", R"("kv")", "not JSON"},
      {R"("kv")", R"("kv","pad":")" + std::string(max_record_size, ' ') + '"', "longer than"},
  };
  for (const Edit& edit : edits) {
    const std::string record = edited(encode(sample_segment()), edit.from, edit.to);
    CHECK(error_of([&] { decode_segment(record); }) == errc::bad_record);
    CHECK_THAT(message_of([&] { decode_segment(record); }), contains(edit.cause));
  }
}

TEST_CASE("the error for a damaged node record does not show its key") {
  const std::string record = encode_node(sample_node());
  const std::string key = "AHNlY3JldP8=";
  for (const std::string& bad : {edited(record, key, key + "!"), edited(record, key, key + '"'),
                                 record.substr(0, record.size() - 1)}) {
    CHECK_THAT(message_of([&] { decode_node(node_entry(bad)); }),
               contains("is damaged") && !contains("AHNlY3Jl") && !contains("secret"));
  }
}

TEST_CASE("a record under another's key is refused") {
  const Store::Entry node{keys::node("other"), encode_node(sample_node())};
  CHECK(error_of([&] { decode_node(node); }) == errc::bad_record);
  const Store::Entry segment{keys::segment("other", "kv"),
                             encode_segment("decode", sample_segment())};
  CHECK_THAT(message_of([&] { decode_segment(segment); }), contains("belongs under"));
}

TEST_CASE("the outcome of the largest barrier fits a record") {
  const Outcome outcome{.kind = Outcome::Kind::released,
                        .members = std::vector<std::uint64_t>(max_barrier_members, ~0UL)};
  const std::string name(limits::name_size, '\1');
  const Store::Entry entry{keys::outcome(name, 1), encode_outcome(name, 1, outcome)};
  CHECK(decode_outcome(entry).members.size() == max_barrier_members);
}

TEST_CASE("names never collide in keys, and the longest fit") {
  CHECK(keys::segment("a/b", "c") != keys::segment("a", "b/c"));
  CHECK(keys::segment("a/1:b", "c") != keys::segment("a", "b/1:c"));
  CHECK_FALSE(keys::node("rank10").starts_with(keys::node("rank1")));
  CHECK_FALSE(keys::barrier("a/round").starts_with(keys::barrier("a")));
  CHECK_FALSE(keys::node("left/0000000000000001").starts_with(keys::tombstones));
  const std::string longest(limits::name_size, '/');
  CHECK(keys::segment(longest, longest).size() <= Store::max_key_size);
}

TEST_CASE("a name is 1 to 255 bytes of UTF-8") {
  const auto verdict = [](std::string_view name) {
    return error_of([&] { check_name("node", name); });
  };
  CHECK_FALSE(verdict("../é 漢\n"));
  CHECK_FALSE(verdict(std::string(255, '\0')));
  CHECK(verdict(std::string(256, 'x')) == errc::too_large);
  for (const char* bad : {"", "\xff", "\xc0\xaf", "\xed\xa0\x80", "a\xe6\xbc"}) {
    CHECK(verdict(bad) == errc::invalid_argument);
  }
}

}  // namespace farpoint::test
