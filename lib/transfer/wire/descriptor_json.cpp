#include "transfer/wire/descriptor_json.hpp"

#include "farpoint/transfer/limits.hpp"

namespace farpoint::detail {
namespace {

constexpr std::size_t max_packed_size = std::size_t{64} << 10U;

// True for `yes`, false for `no`.
bool read_choice(const RecordReader& fields, const char* field, std::string_view yes,
                 std::string_view no) {
  const std::string word = fields.text(field);
  if (word != yes && word != no) RecordReader::refuse(field, "has an unknown value");
  return word == yes;
}

}  // namespace

std::string read_name(const RecordReader& fields, const char* field) {
  std::string name = fields.text(field, limits::name_size);
  if (name.empty()) RecordReader::refuse(field, "is empty");
  return name;
}

RecordWriter write_rail(const RailInfo& rail) {
  return RecordWriter()
      .number("id", rail.id)
      .number("generation", rail.generation)
      .text("transport", rail.transport)
      .text("device", rail.device)
      .number("tcp_tx_segment", rail.tcp_tx_segment)
      .number("tcp_rx_segment", rail.tcp_rx_segment)
      .bytes("address", rail.address);
}

RailInfo read_rail(const RecordReader& fields) {
  return {.id = fields.number32("id"),
          .generation = fields.number32("generation"),
          .transport = fields.text("transport"),
          .device = fields.text("device"),
          .tcp_tx_segment = fields.number("tcp_tx_segment"),
          .tcp_rx_segment = fields.number("tcp_rx_segment"),
          .address = fields.bytes("address", max_packed_size)};
}

RecordWriter write_segment(const SegmentInfo& segment) {
  std::vector<RecordWriter> keys;
  keys.reserve(segment.keys.size());
  for (const RailKey& key : segment.keys) {
    keys.push_back(RecordWriter()
                       .number("rail", key.rail)
                       .number("generation", key.generation)
                       .bytes("rkey", key.packed));
  }
  return RecordWriter()
      .text("name", segment.name)
      .wide("incarnation", segment.incarnation)
      .number("generation", segment.generation)
      .wide("address", segment.address)
      .number("length", segment.length)
      .text("location", segment.location)
      .text("access", segment.access == Access::read_only ? "read_only" : "read_write")
      .text("atomics", segment.atomics == AtomicAgent::nic ? "nic" : "cpu")
      .number("atomic_rail", segment.atomic_rail)
      .number("arena_offset", segment.arena_offset)
      .objects("keys", keys);
}

SegmentInfo read_segment(const RecordReader& fields) {
  constexpr std::uint64_t top = std::numeric_limits<std::uint64_t>::max();
  SegmentInfo segment;
  segment.name = read_name(fields, "name");
  segment.incarnation = fields.wide("incarnation");
  segment.generation = fields.number("generation");
  segment.address = fields.wide("address");
  segment.length = fields.number("length", top - segment.address);
  segment.location = fields.text("location");
  segment.access = read_choice(fields, "access", "read_only", "read_write") ? Access::read_only
                                                                            : Access::read_write;
  segment.atomics =
      read_choice(fields, "atomics", "nic", "cpu") ? AtomicAgent::nic : AtomicAgent::cpu;
  segment.atomic_rail = fields.number32("atomic_rail");
  segment.arena_offset = fields.number("arena_offset", top - segment.length);
  for (const RecordReader& key : fields.objects("keys", max_recorded_rails)) {
    segment.keys.push_back({.rail = key.number32("rail"),
                            .generation = key.number32("generation"),
                            .packed = key.bytes("rkey", max_packed_size)});
  }
  return segment;
}

}  // namespace farpoint::detail
