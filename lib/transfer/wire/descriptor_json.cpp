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
          {"address", Base64{rail.address}},
          {"listener_host", rail.listener_host},
          {"listener_port", rail.listener_port}};
}

void from_json(const Json& json, RailInfo& rail) {
  rail.id = get_field<std::uint32_t>(json, "id");
  rail.generation = get_field<std::uint32_t>(json, "generation");
  rail.transport = get_field<std::string>(json, "transport");
  rail.device = get_field<std::string>(json, "device");
  rail.tcp_tx_segment = get_field<std::uint64_t>(json, "tcp_tx_segment");
  rail.tcp_rx_segment = get_field<std::uint64_t>(json, "tcp_rx_segment");
  rail.address = get_field<Base64>(json, "address", max_packed_size).bytes;
  if (!json.contains("listener_host")) return;
  rail.listener_host = get_field<std::string>(json, "listener_host");
  rail.listener_port = get_field<std::uint16_t>(json, "listener_port");
}

void to_json(Json& json, const NodeAddress& address) {
  json = {{"address", address.host}, {"port", address.port}, {"device", address.device}};
}

void from_json(const Json& json, NodeAddress& address) {
  address = {get_field<std::string>(json, "address"), get_field<std::uint16_t>(json, "port")};
  if (json.contains("device")) address.device = get_field<std::string>(json, "device");
}

void to_json(Json& json, const Peer& peer) {
  json = {{"name", peer.name},
          {"incarnation", Hex{peer.incarnation}},
          {"host", peer.host},
          {"pid", peer.pid},
          {"metadata", Base64{peer.metadata}}};
}

void from_json(const Json& json, Peer& peer) {
  peer = {.name = get_name(json, "name"),
          .incarnation = get_field<Hex>(json, "incarnation").value,
          .host = get_field<std::string>(json, "host"),
          .pid = get_field<std::int32_t>(json, "pid"),
          .metadata = get_field<Base64>(json, "metadata", limits::metadata_size).bytes};
}

void to_json(Json& json, const Place& place) {
  json = {{"boot_id", place.boot_id},
          {"network_namespace", place.network_namespace},
          {"pid_namespace", place.pid_namespace}};
}

void from_json(const Json& json, Place& place) {
  place = {.boot_id = get_field<std::string>(json, "boot_id"),
           .network_namespace = get_field<std::uint64_t>(json, "network_namespace"),
           .pid_namespace = get_field<std::uint64_t>(json, "pid_namespace")};
}

struct MatrixRow {
  std::string location;
  NicChoice nics;
};

static void from_json(const Json& json, MatrixRow& row) {
  row = {get_field<std::string>(json, "location"),
         {get_field<std::vector<std::string>>(json, "preferred"),
          get_field<std::vector<std::string>>(json, "others")}};
}

void to_json(Json& json, const NodeInfo& node) {
  detail::to_json(json, node.peer);
  json.update(Json(node.place));
  json.update({{"wire_version", node.wire_version},
               {"ucx_version", node.ucx_version},
               {"local_transports", node.local_transports},
               {"rails", node.rails},
               {"addresses", node.addresses},
               {"tcp", node.tcp},
               {"key", Base64{node.key}}});
  Json& rows = json["matrix"] = Json::array();
  for (const auto& [location, nics] : node.matrix) {
    rows.push_back(
        {{"location", location}, {"preferred", nics.preferred}, {"others", nics.others}});
  }
}

void from_json(const Json& json, NodeInfo& node) {
  detail::from_json(json, node.peer);
  json.get_to(node.place);
  node.wire_version = get_field<std::uint32_t>(json, "wire_version");
  node.ucx_version = get_field<std::string>(json, "ucx_version");
  node.local_transports = get_field<std::vector<std::string>>(json, "local_transports");
  for (MatrixRow& row : get_field<std::vector<MatrixRow>>(json, "matrix"))
    node.matrix[row.location] = std::move(row.nics);
  node.rails = get_field<std::vector<RailInfo>>(json, "rails", max_recorded_rails);
  // The records of release 0.1.0 end here.
  if (!json.contains("addresses")) return;
  node.addresses = get_field<std::vector<NodeAddress>>(json, "addresses", max_node_addresses);
  node.tcp = get_field<bool>(json, "tcp");
  node.key = get_field<Base64>(json, "key").bytes;
}

void to_json(Json& json, const RailKey& key) {
  json = {{"rail", key.rail}, {"generation", key.generation}, {"rkey", Base64{key.packed}}};
}

void from_json(const Json& json, RailKey& key) {
  key.rail = get_field<std::uint32_t>(json, "rail");
  key.generation = get_field<std::uint32_t>(json, "generation");
  key.packed = get_field<Base64>(json, "rkey", max_packed_size).bytes;
}

static void to_json(Json& json, const RegionInfo& region) {
  json = {{"address", Hex{region.address}},
          {"length", region.length},
          {"location", region.location},
          {"arena_offset", region.arena_offset},
          {"keys", region.keys}};
  if (const auto& key = region.cuda_ipc) {
    json["cuda_ipc"] = {
        {"handle", Base64{key->handle}}, {"offset", key->offset}, {"bus_id", key->bus_id}};
  }
  if (!region.bus_id.empty()) json["bus_id"] = region.bus_id;
}

static void from_json(const Json& json, RegionInfo& region) {
  region.address = get_field<Hex>(json, "address").value;
  region.length = get_field<std::uint64_t>(json, "length", UINT64_MAX - region.address);
  region.location = get_field<std::string>(json, "location");
  region.arena_offset = get_field<std::uint64_t>(json, "arena_offset", UINT64_MAX - region.length);
  region.keys = get_field<std::vector<RailKey>>(json, "keys", max_recorded_rails);
  if (json.contains("cuda_ipc")) {
    const Json& key = json.at("cuda_ipc");
    region.cuda_ipc = {get_field<Base64>(key, "handle").bytes,
                       get_field<std::uint64_t>(key, "offset"),
                       get_field<std::string>(key, "bus_id")};
  }
  if (json.contains("bus_id")) region.bus_id = get_field<std::string>(json, "bus_id");
}

void to_json(Json& json, const SegmentInfo& segment) {
  to_json(json, static_cast<const RegionInfo&>(segment));
  json.update({{"name", segment.name},
               {"incarnation", Hex{segment.incarnation}},
               {"generation", segment.generation},
               {"access", segment.access},
               {"atomics", segment.atomics},
               {"atomic_rail", segment.atomic_rail}});
  if (segment.file) json["file"] = true;
  if (!segment.metadata.empty()) json["metadata"] = Base64{segment.metadata};
  if (!segment.several.empty()) json["regions"] = segment.several;
}

void from_json(const Json& json, SegmentInfo& segment) {
  segment.name = get_name(json, "name");
  segment.incarnation = get_field<Hex>(json, "incarnation").value;
  segment.generation = get_field<std::uint64_t>(json, "generation");
  from_json(json, static_cast<RegionInfo&>(segment));
  segment.access = get_field<Access>(json, "access");
  segment.atomics = get_field<AtomicAgent>(json, "atomics");
  segment.atomic_rail = get_field<std::uint32_t>(json, "atomic_rail");
  segment.file = json.contains("file") && get_field<bool>(json, "file");
  if (json.contains("metadata"))
    segment.metadata = get_field<Base64>(json, "metadata", limits::metadata_size).bytes;
  if (!json.contains("regions")) return;
  segment.several = get_field<std::vector<RegionInfo>>(json, "regions", limits::regions);
  std::uint64_t total = 0;
  bool overflows = false;
  for (const RegionInfo& region : segment.several)
    overflows |= __builtin_add_overflow(total, region.length, &total);
  if (overflows || total != segment.length)
    throw Error(errc::bad_record, "its regions do not add up to its length");
}

}  // namespace detail
}  // namespace farpoint
