#include "transfer/wire/descriptor_json.hpp"

#include <resolv.h>

#include "base/text.hpp"
#include "farpoint/transfer/limits.hpp"

namespace farpoint {

NLOHMANN_JSON_SERIALIZE_ENUM(Access,
                             {{Access::read_write, "read_write"}, {Access::read_only, "read_only"}})
NLOHMANN_JSON_SERIALIZE_ENUM(AtomicAgent, {{AtomicAgent::cpu, "cpu"}, {AtomicAgent::nic, "nic"}})

namespace detail {

constexpr std::size_t max_packed_size = std::size_t{64} << 10U;

void to_json(Json& json, Hex hex) { json = fmt::format("{:016x}", hex.value); }

void from_json(const Json& json, Hex& hex) {
  const auto& text = json.get_ref<const std::string&>();
  const auto value = parse_integer<std::uint64_t>(text, 16);
  if (!value || text.size() > 16) throw std::invalid_argument("is not hexadecimal");
  hex.value = *value;
}

void to_json(Json& json, const Base64& data) {
  std::string text((data.size() + 2) / 3 * 4, '\0');
  b64_ntop(reinterpret_cast<const unsigned char*>(data.bytes.data()), data.size(), text.data(),
           text.size() + 1);
  json = std::move(text);
}

void from_json(const Json& json, Base64& data) {
  const auto& text = json.get_ref<const std::string&>();
  data.bytes.resize(text.size());
  const int size =
      b64_pton(text.c_str(), reinterpret_cast<unsigned char*>(data.bytes.data()), data.size());
  if (size < 0 || text.find('\0') != text.npos) throw std::invalid_argument("is not base64");
  data.bytes.resize(static_cast<std::size_t>(size));
}

std::string get_name(const Json& object, const char* field) {
  auto name = get_field<std::string>(object, field, limits::name_size);
  if (name.empty()) throw make_error(errc::bad_record, "its field \"{}\" is empty", field);
  return name;
}

void to_json(Json& json, const RailInfo& rail) {
  json = {{"id", rail.id},
          {"generation", rail.generation},
          {"transport", rail.transport},
          {"device", rail.device},
          {"tcp_tx_segment", rail.tcp_tx_segment},
          {"tcp_rx_segment", rail.tcp_rx_segment},
          {"address", Base64{rail.address}}};
}

void from_json(const Json& json, RailInfo& rail) {
  rail.id = get_field<std::uint32_t>(json, "id");
  rail.generation = get_field<std::uint32_t>(json, "generation");
  rail.transport = get_field<std::string>(json, "transport");
  rail.device = get_field<std::string>(json, "device");
  rail.tcp_tx_segment = get_field<std::uint64_t>(json, "tcp_tx_segment");
  rail.tcp_rx_segment = get_field<std::uint64_t>(json, "tcp_rx_segment");
  rail.address = get_field<Base64>(json, "address", max_packed_size).bytes;
}

void to_json(Json& json, const RailKey& key) {
  json = {{"rail", key.rail}, {"generation", key.generation}, {"rkey", Base64{key.packed}}};
}

void from_json(const Json& json, RailKey& key) {
  key.rail = get_field<std::uint32_t>(json, "rail");
  key.generation = get_field<std::uint32_t>(json, "generation");
  key.packed = get_field<Base64>(json, "rkey", max_packed_size).bytes;
}

void to_json(Json& json, const SegmentInfo& segment) {
  json = {{"name", segment.name},
          {"incarnation", Hex{segment.incarnation}},
          {"generation", segment.generation},
          {"address", Hex{segment.address}},
          {"length", segment.length},
          {"location", segment.location},
          {"access", segment.access},
          {"atomics", segment.atomics},
          {"atomic_rail", segment.atomic_rail},
          {"arena_offset", segment.arena_offset},
          {"keys", segment.keys}};
}

void from_json(const Json& json, SegmentInfo& segment) {
  segment.name = get_name(json, "name");
  segment.incarnation = get_field<Hex>(json, "incarnation").value;
  segment.generation = get_field<std::uint64_t>(json, "generation");
  segment.address = get_field<Hex>(json, "address").value;
  segment.length = get_field<std::uint64_t>(json, "length", UINT64_MAX - segment.address);
  segment.location = get_field<std::string>(json, "location");
  segment.access = get_field<Access>(json, "access");
  segment.atomics = get_field<AtomicAgent>(json, "atomics");
  segment.atomic_rail = get_field<std::uint32_t>(json, "atomic_rail");
  segment.arena_offset =
      get_field<std::uint64_t>(json, "arena_offset", UINT64_MAX - segment.length);
  segment.keys = get_field<std::vector<RailKey>>(json, "keys", max_recorded_rails);
}

}  // namespace detail
}  // namespace farpoint
