#include "topology/nccl_xml.hpp"

#include <expat.h>

#include <algorithm>
#include <cstdlib>
#include <exception>

#include "base/format.hpp"
#include "base/system.hpp"
#include "base/text.hpp"

namespace farpoint::topology {
namespace {

using Attributes = std::map<std::string_view, std::string_view>;

constexpr std::size_t max_depth = 32;
constexpr std::size_t max_pci_devices = 4096;
constexpr std::size_t max_numa_nodes = 1024;

/// Reads an attribute that may be missing or empty, in decimal or, after `0x`, in hexadecimal.
template <class Number>
std::optional<Number> number_in(Attributes& attributes, std::string_view name) {
  const std::string text = lower_case(join(split_list(attributes[name])));
  if (text.empty()) return std::nullopt;
  const auto number = text.starts_with("0x") ? parse_integer<Number>(text.substr(2), 16)
                                             : parse_integer<Number>(text);
  if (number) return number;
  throw make_error(errc::invalid_argument, "{}={} is not a valid number", name,
                   quote(attributes[name]));
}

/// Returns 0 if the speed is unknown, as when a VM reports `Unknown` or a width of 0.
double link_gbps(Attributes& attributes) {
  const std::string_view speed = attributes["link_speed"];
  double transfers = 0;
  std::from_chars(speed.begin(), speed.end(), transfers);
  if (!(transfers > 0 && transfers <= 1024)) return 0;
  const double encoding = transfers < 8 ? 8.0 / 10 : 128.0 / 130;
  return transfers * encoding * number_in<unsigned>(attributes, "link_width").value_or(0);
}

/// Builds the tree as expat reports the elements. Like NCCL, it skips those that it does not know.
class NcclReader {
 public:
  std::optional<NcclTree> read(std::string_view text) {
    if (!parser_) throw std::bad_alloc();
    XML_SetUserData(parser_.get(), this);
    XML_SetElementHandler(parser_.get(), on_start, [](void* self, const XML_Char* /*name*/) {
      auto& open = static_cast<NcclReader*>(self)->open_;
      if (!open.empty()) open.pop_back();
    });
    // XML allows nothing before its declaration, but NCCL allows white space.
    const std::size_t blank = std::min(text.find_first_not_of(" \t\r\n"), text.size());
    const bool parsed = XML_Parse(parser_.get(), text.data() + blank,
                                  static_cast<int>(text.size() - blank), XML_TRUE) == XML_STATUS_OK;
    if (!is_nccl_) return std::nullopt;
    try {
      if (failure_) std::rethrow_exception(failure_);
      if (!parsed)
        throw Error(errc::invalid_argument, XML_ErrorString(XML_GetErrorCode(parser_.get())));
    } catch (const Error& error) {
      throw make_error(
          error.code(), "NCCL's XML is damaged at line {}: {}",
          XML_GetCurrentLineNumber(parser_.get()) + std::ranges::count(text.substr(0, blank), '\n'),
          error.what());
    }
    return std::move(tree_);
  }

 private:
  struct OpenElement {
    std::optional<Place> place{};  // That of its children. It is unset outside a `<cpu>`.
    NcclDevice* device = nullptr;  // The innermost `<pci>`.
  };

  /// No exception may pass through expat, which is written in C.
  static void on_start(void* self, const XML_Char* name, const XML_Char** pairs) {
    auto& reader = *static_cast<NcclReader*>(self);
    try {
      Attributes attributes;
      for (; *pairs != nullptr; pairs += 2) attributes[pairs[0]] = pairs[1];
      reader.start(name, attributes);
    } catch (...) {
      reader.failure_ = std::current_exception();
    }
    if (reader.failure_ || !reader.is_nccl_) XML_StopParser(reader.parser_.get(), XML_FALSE);
  }

  void start(std::string_view name, Attributes& attributes) {
    if (open_.empty()) is_nccl_ = name == "system";
    OpenElement element = open_.empty() ? OpenElement() : open_.back();
    if (name == "cpu") {
      element = {place_of_cpu(attributes)};
    } else if (name == "pci") {
      add_pci(element, attributes);
    } else if (name == "net" && element.device != nullptr && !attributes["name"].empty()) {
      element.device->ports.push_back(
          {.nic = {.name = std::string(attributes["name"]),
                   .port = std::max(1, number_in<int>(attributes, "port").value_or(1))},
           .gbps = std::max(0, number_in<int>(attributes, "speed").value_or(0)) / 1000.0});
    }
    open_.push_back(std::move(element));
    if (open_.size() > max_depth || tree_.devices.size() > max_pci_devices ||
        tree_.nodes.size() > max_numa_nodes) {
      throw make_error(errc::too_large, "it may have {} levels, {} PCI devices and {} NUMA nodes",
                       max_depth, max_pci_devices, max_numa_nodes);
    }
  }

  Place place_of_cpu(Attributes& attributes) {
    const auto node = number_in<int>(attributes, "numaid");
    if (!node) throw Error(errc::invalid_argument, "a <cpu> needs a numaid");
    // The format has no host bridges, so each `<cpu>` stands for one.
    Place place{.bridges = {fmt::format("numaid={}", *node)}};
    if (*node >= 0) place.nodes = {*tree_.nodes.insert(*node).first};
    return place;
  }

  void add_pci(OpenElement& element, Attributes& attributes) {
    if (!element.place) throw Error(errc::invalid_argument, "a <pci> must be inside a <cpu>");
    const auto address = parse_pci_address(join(split_list(attributes["busid"])));
    if (!address) {
      throw make_error(errc::invalid_argument,
                       "busid={} is no PCI address; write it like 0000:3b:00.0",
                       quote(attributes["busid"]));
    }
    NcclDevice device{.place = *element.place,
                      .pci_class = number_in<unsigned>(attributes, "class").value_or(0) >> 8U,
                      .vendor = number_in<unsigned>(attributes, "vendor").value_or(0)};
    device.place.pci_address = *address;
    device.place.gbps = link_gbps(attributes);
    // NCCL too goes by the first element that has an address.
    element.device = &tree_.devices.emplace(*address, std::move(device)).first->second;
    element.place->bridges.push_back(*address);
  }

  Owned<XML_ParserStruct, XML_ParserFree> parser_{XML_ParserCreate(nullptr)};
  std::vector<OpenElement> open_;
  NcclTree tree_;
  bool is_nccl_ = false;
  std::exception_ptr failure_;
};

}  // namespace

std::optional<NcclTree> parse_nccl_xml(std::string_view text) { return NcclReader().read(text); }

}  // namespace farpoint::topology
