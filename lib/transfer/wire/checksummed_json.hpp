#pragma once

// A sealed record is a JSON object whose first member is the checksum of all the bytes after that
// member. So damage is found before the text is parsed, and in fields that this version ignores.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace farpoint::detail {

inline constexpr std::uint64_t record_format = 1;
inline constexpr std::size_t max_record_size = std::size_t{512} << 10U;

/// Puts the opening brace and the checksum in front of `members`, which ends with the closing one.
std::string with_checksum(std::string_view members);

bool is_utf8(std::string_view text);

class RecordWriter {
 public:
  RecordWriter();

  RecordWriter& text(const char* field, std::string_view value);
  RecordWriter& texts(const char* field, const std::vector<std::string>& values);
  /// In base64.
  RecordWriter& bytes(const char* field, std::string_view value);
  RecordWriter& number(const char* field, std::uint64_t value);
  /// In hexadecimal text, since many JSON readers round numbers past 53 bits.
  RecordWriter& wide(const char* field, std::uint64_t value);
  RecordWriter& wides(const char* field, const std::vector<std::uint64_t>& values);
  RecordWriter& object(const char* field, const RecordWriter& value);
  RecordWriter& objects(const char* field, const std::vector<RecordWriter>& values);

  /// Throws `too_large`.
  std::string seal(std::string_view kind);

 private:
  std::shared_ptr<nlohmann::json> object_;
};

/// Every call throws `bad_record` when its field is missing, of another type or past its limit.
class RecordReader {
 public:
  static constexpr std::size_t max_text_size = 1024;

  /// Checks the size, the checksum, the format version and the kind.
  RecordReader(std::string_view sealed, std::string_view kind);

  std::string text(const char* field, std::size_t limit = max_text_size) const;
  std::vector<std::string> texts(const char* field) const;
  std::string bytes(const char* field, std::size_t limit) const;
  std::uint64_t number(const char* field,
                       std::uint64_t limit = std::numeric_limits<std::uint64_t>::max()) const;
  std::uint32_t number32(const char* field) const;
  std::uint64_t wide(const char* field) const;
  std::vector<std::uint64_t> wides(const char* field) const;
  RecordReader object(const char* field) const;
  std::vector<RecordReader> objects(const char* field, std::size_t limit) const;

  [[noreturn]] static void refuse(const char* field, std::string_view why);

 private:
  explicit RecordReader(std::shared_ptr<const nlohmann::json> object);
  const nlohmann::json& at(const char* field) const;
  const nlohmann::json& array(const char* field, std::size_t limit) const;

  std::shared_ptr<const nlohmann::json> object_;
};

}  // namespace farpoint::detail
