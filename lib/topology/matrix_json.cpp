// The NIC matrix as Mooncake writes it: {"cpu:0": [["mlx5_0"], ["mlx5_1"]]}.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "base/text.hpp"
#include "topology/ranking.hpp"

namespace farpoint {
namespace {

using nlohmann::json;

constexpr std::size_t max_matrix_bytes = 1 << 20;
constexpr std::size_t max_nics = 1024;

std::string location_from(const std::string& key) {
  const std::string lower = lower_case(key);
  if (lower == "*") return "*";
  for (const std::string_view kind : {"cpu", "cuda", "rocm", "hip"}) {
    if (const auto index = topology::location_index(lower, kind)) {
      return fmt::format("{}:{}", kind == "hip" ? "rocm" : kind, *index);
    }
  }
  if (lower.starts_with("pci:")) {
    if (const auto address = topology::parse_pci_address(lower.substr(4))) return "pci:" + *address;
  }
  throw make_error(
      errc::invalid_argument,
      "the key {} is not a location; write cpu:N, cuda:N, rocm:N, pci:0000:3b:00.0 or *",
      quote(key));
}

json parse_object(std::string_view text) {
  if (text.size() > max_matrix_bytes) {
    throw make_error(errc::too_large, "a NIC matrix may have {}", format_size(max_matrix_bytes));
  }
  std::set<std::string> seen;
  const auto check_key = [&](int depth, json::parse_event_t event, const json& value) {
    if (depth != 1 || event != json::parse_event_t::key) return true;
    const auto& key = value.get_ref<const std::string&>();
    if (!seen.insert(location_from(key)).second) {
      throw make_error(errc::invalid_argument, "the key {} is there twice", quote(key));
    }
    return true;
  };
  json document;
  try {
    document = json::parse(text, check_key, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const json::exception& error) {
    const std::string_view why = error.what();
    throw make_error(errc::invalid_argument, "this is neither XML nor valid JSON: {}",
                     why.substr(why.find(' ') + 1, 300));
  }
  if (!document.is_object()) {
    throw make_error(errc::invalid_argument,
                     R"(a NIC matrix is an object such as {{"cpu:0": [["mlx5_0"], ["mlx5_1"]]}})");
  }
  return document;
}

bool is_name_list(const json& value) {
  return value.is_array() && std::ranges::all_of(value, [](const json& name) {
           return name.is_string() && !name.get_ref<const std::string&>().empty();
         });
}

Nic nic_named(const std::string& name, const std::string& key,
              const std::optional<std::vector<Nic>>& known) {
  if (!known) return {.name = name};
  if (const Nic* nic = topology::find_nic(*known, name)) return *nic;
  throw make_error(errc::not_found, "the key {} names the unknown NIC {}; the machine has {}",
                   quote(key), quote(name), topology::names_of(*known));
}

std::string json_list(const std::vector<std::string>& names) {
  std::vector<std::string> quoted;
  for (const std::string& name : names) {
    quoted.push_back(
        json(name).dump(-1, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace));
  }
  return "[" + join(quoted) + "]";
}

}  // namespace

void Topology::read_json(std::string_view text) {
  const json document = parse_object(text);
  NicMatrix matrix;
  std::map<std::string, Nic, decltype(&topology::natural_less)> distinct(topology::natural_less);
  for (const auto& entry : document.items()) {
    const json& lists = entry.value();
    if (!lists.is_array() || lists.size() != 2 || !std::ranges::all_of(lists, is_name_list)) {
      throw make_error(errc::invalid_argument,
                       R"(the key {} needs two lists of NIC names, the preferred and the others, )"
                       R"(such as [["mlx5_0"], []])",
                       quote(entry.key()));
    }
    std::set<std::string> listed;
    const auto read_list = [&](const json& list) {
      std::vector<std::string> names;
      for (const json& name : list) {
        const Nic nic = nic_named(name.get<std::string>(), entry.key(), known_);
        distinct.emplace(nic.name, nic);
        if (listed.insert(nic.name).second) names.push_back(nic.name);
      }
      return names;
    };
    matrix[location_from(entry.key())] = {read_list(lists[0]), read_list(lists[1])};
  }
  if (distinct.size() > max_nics) {
    throw make_error(errc::too_large, "a NIC matrix may name {} NICs", max_nics);
  }

  std::vector<Nic> nics;
  nics.reserve(distinct.size());
  for (const auto& [name, nic] : distinct) nics.push_back(nic);
  nics_ = std::move(nics);
  matrix_ = std::move(matrix);
  gpus_.clear();
  turns_.clear();
}

std::string Topology::to_json() const {
  std::vector<std::string> locations;
  for (const auto& [location, choice] : matrix_) locations.push_back(location);
  std::ranges::sort(locations, topology::natural_less);
  std::vector<std::string> lines;
  for (const std::string& location : locations) {
    const NicChoice& choice = matrix_.at(location);
    lines.push_back(fmt::format("\n  \"{}\": [{}, {}]", location, json_list(choice.preferred),
                                json_list(choice.others)));
  }
  return "{" + join(lines, ",") + "\n}\n";
}

}  // namespace farpoint
