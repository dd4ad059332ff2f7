#include "transfer/wire/checksummed_json.hpp"

#include <zlib.h>

#include "base/text.hpp"
#include "transfer/wire/json_field.hpp"

namespace farpoint::detail {
namespace {

constexpr std::uint64_t record_format = 1;
constexpr std::size_t checksum_size = std::string_view(R"({"crc32":"00000000",)").size();

std::string checksum_of(std::string_view members) {
  return fmt::format(R"({{"crc32":"{:08x}",)",
                     crc32_z(0, reinterpret_cast<const Bytef*>(members.data()), members.size()));
}

}  // namespace

std::string with_checksum(std::string_view members) { return checksum_of(members).append(members); }

std::string dump_record(Json fields, std::string_view kind) {
  fields["format"] = record_format;
  fields["kind"] = kind;
  // Farpoint's own names are valid UTF-8, but the name of a host or a device may be any bytes.
  const std::string json = fields.dump(-1, ' ', false, Json::error_handler_t::replace);
  std::string record = with_checksum(std::string_view(json).substr(1));
  if (record.size() > max_record_size) {
    throw make_error(errc::too_large, "a {} record of {} is past the limit of {}", kind,
                     format_size(record.size()), format_size(max_record_size));
  }
  return record;
}

Json parse_record(std::string_view text, std::string_view kind) {
  if (text.size() > max_record_size) {
    throw make_error(errc::bad_record, "it is longer than {}", format_size(max_record_size));
  }
  if (text.size() < checksum_size || !text.starts_with(checksum_of(text.substr(checksum_size)))) {
    throw Error(errc::bad_record, "its checksum is missing or does not match");
  }
  Json record = Json::parse(text, nullptr, false);
  if (!record.is_object()) throw Error(errc::bad_record, "it is not JSON");
  if (const auto format = get_field<std::uint64_t>(record, "format"); format != record_format) {
    throw make_error(errc::bad_record,
                     "it is in format {} and this Farpoint reads format {}; run the same release "
                     "on every node",
                     format, record_format);
  }
  if (get_field<std::string>(record, "kind") != kind) {
    throw make_error(errc::bad_record, "it is not a {} record", kind);
  }
  return record;
}

bool is_utf8(std::string_view text) try {
  return !Json(text).dump().empty();
} catch (const Json::type_error&) {
  return false;
}

}  // namespace farpoint::detail
