#include "transfer/wire/checksummed_json.hpp"

#include <resolv.h>
#include <zlib.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::detail {
namespace {

using Json = nlohmann::json;

constexpr std::size_t checksum_size = std::string_view(R"({"crc32":"00000000",)").size();
constexpr std::size_t max_texts = 1024;

std::string checksum_of(std::string_view members) {
  return fmt::format(R"({{"crc32":"{:08x}",)",
                     crc32_z(0, reinterpret_cast<const Bytef*>(members.data()), members.size()));
}

std::string to_hex(std::uint64_t value) { return fmt::format("{:016x}", value); }

const std::string& as_text(const Json& value, const char* field, std::size_t limit) {
  if (!value.is_string()) RecordReader::refuse(field, "is not text");
  const auto& text = value.get_ref<const std::string&>();
  if (text.size() > limit) RecordReader::refuse(field, "is too long");
  return text;
}

std::uint64_t as_wide(const Json& value, const char* field) {
  const std::string& text = as_text(value, field, 16);
  const char* const end = text.data() + text.size();
  std::uint64_t number = 0;
  const auto [rest, error] = std::from_chars(text.data(), end, number, 16);
  if (error != std::errc{} || rest != end) RecordReader::refuse(field, "is not hexadecimal");
  return number;
}

// The parser and the destructor do not recurse, so any depth is safe while nothing copies, compares
// or prints the result.
std::shared_ptr<const Json> unseal(std::string_view sealed) {
  if (sealed.size() > max_record_size) {
    throw make_error(errc::bad_record, "it is longer than {}", format_size(max_record_size));
  }
  if (sealed.size() < checksum_size ||
      !sealed.starts_with(checksum_of(sealed.substr(checksum_size)))) {
    throw make_error(errc::bad_record, "its checksum is missing or does not match");
  }
  auto object = std::make_shared<const Json>(Json::parse(sealed, nullptr, false));
  if (!object->is_object()) throw make_error(errc::bad_record, "it is not JSON");
  return object;
}

}  // namespace

std::string with_checksum(std::string_view members) { return checksum_of(members).append(members); }

bool is_utf8(std::string_view text) {
  try {
    return !Json(text).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

RecordWriter::RecordWriter() : object_(std::make_shared<Json>(Json::object())) {}

RecordWriter& RecordWriter::text(const char* field, std::string_view value) {
  (*object_)[field] = value;
  return *this;
}

RecordWriter& RecordWriter::texts(const char* field, const std::vector<std::string>& values) {
  (*object_)[field] = values;
  return *this;
}

RecordWriter& RecordWriter::bytes(const char* field, std::string_view value) {
  std::string encoded((value.size() + 2) / 3 * 4, '\0');
  b64_ntop(reinterpret_cast<const unsigned char*>(value.data()), value.size(), encoded.data(),
           encoded.size() + 1);
  return text(field, encoded);
}

RecordWriter& RecordWriter::number(const char* field, std::uint64_t value) {
  (*object_)[field] = value;
  return *this;
}

RecordWriter& RecordWriter::wide(const char* field, std::uint64_t value) {
  return text(field, to_hex(value));
}

RecordWriter& RecordWriter::wides(const char* field, const std::vector<std::uint64_t>& values) {
  Json& array = (*object_)[field] = Json::array();
  for (const std::uint64_t value : values) array.push_back(to_hex(value));
  return *this;
}

RecordWriter& RecordWriter::object(const char* field, const RecordWriter& value) {
  (*object_)[field] = *value.object_;
  return *this;
}

RecordWriter& RecordWriter::objects(const char* field, const std::vector<RecordWriter>& values) {
  Json& array = (*object_)[field] = Json::array();
  for (const RecordWriter& value : values) array.push_back(*value.object_);
  return *this;
}

std::string RecordWriter::seal(std::string_view kind) {
  number("format", record_format).text("kind", kind);
  // Names are checked; what the system calls a host or a device may be any bytes.
  const std::string json = object_->dump(-1, ' ', false, Json::error_handler_t::replace);
  std::string sealed = with_checksum(std::string_view(json).substr(1));
  if (sealed.size() > max_record_size) {
    throw make_error(errc::too_large, "a {} record of {} is past the limit of {}", kind,
                     format_size(sealed.size()), format_size(max_record_size));
  }
  return sealed;
}

RecordReader::RecordReader(std::shared_ptr<const Json> object) : object_(std::move(object)) {}

RecordReader::RecordReader(std::string_view sealed, std::string_view kind)
    : object_(unseal(sealed)) {
  if (const std::uint64_t format = number("format"); format != record_format) {
    throw make_error(errc::bad_record,
                     "it is in format {} and this Farpoint reads format {}; run the same release "
                     "on every node",
                     format, record_format);
  }
  if (text("kind") != kind) throw make_error(errc::bad_record, "it is not a {} record", kind);
}

void RecordReader::refuse(const char* field, std::string_view why) {
  throw make_error(errc::bad_record, "its field \"{}\" {}", field, why);
}

const Json& RecordReader::at(const char* field) const {
  const auto found = object_->find(field);
  if (found == object_->end()) refuse(field, "is missing");
  return *found;
}

const Json& RecordReader::array(const char* field, std::size_t limit) const {
  const Json& value = at(field);
  if (!value.is_array()) refuse(field, "is not a list");
  if (value.size() > limit) refuse(field, "has too many items");
  return value;
}

std::string RecordReader::text(const char* field, std::size_t limit) const {
  return as_text(at(field), field, limit);
}

std::vector<std::string> RecordReader::texts(const char* field) const {
  std::vector<std::string> values;
  for (const Json& item : array(field, max_texts)) {
    values.push_back(as_text(item, field, max_text_size));
  }
  return values;
}

std::string RecordReader::bytes(const char* field, std::size_t limit) const {
  const std::string& encoded = as_text(at(field), field, max_record_size);
  std::string value(encoded.size(), '\0');
  const int size =
      b64_pton(encoded.c_str(), reinterpret_cast<unsigned char*>(value.data()), value.size());
  if (size < 0 || encoded.find('\0') != std::string::npos) refuse(field, "is not base64");
  value.resize(static_cast<std::size_t>(size));
  if (value.size() > limit) refuse(field, "is too long");
  return value;
}

std::uint64_t RecordReader::number(const char* field, std::uint64_t limit) const {
  const Json& value = at(field);
  if (!value.is_number_unsigned()) refuse(field, "is not a whole number");
  if (value.get<std::uint64_t>() > limit) refuse(field, "is too large");
  return value.get<std::uint64_t>();
}

std::uint32_t RecordReader::number32(const char* field) const {
  return static_cast<std::uint32_t>(number(field, std::numeric_limits<std::uint32_t>::max()));
}

std::uint64_t RecordReader::wide(const char* field) const { return as_wide(at(field), field); }

std::vector<std::uint64_t> RecordReader::wides(const char* field) const {
  std::vector<std::uint64_t> values;
  for (const Json& item : array(field, max_record_size)) values.push_back(as_wide(item, field));
  return values;
}

RecordReader RecordReader::object(const char* field) const {
  return RecordReader(std::shared_ptr<const Json>(object_, &at(field)));
}

std::vector<RecordReader> RecordReader::objects(const char* field, std::size_t limit) const {
  std::vector<RecordReader> values;
  for (const Json& item : array(field, limit)) {
    values.push_back(RecordReader(std::shared_ptr<const Json>(object_, &item)));
  }
  return values;
}

}  // namespace farpoint::detail
