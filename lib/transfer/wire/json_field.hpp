#pragma once

#include <limits>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "base/format.hpp"

namespace farpoint::detail {

using Json = nlohmann::json;

/// The most bytes in a string, or items in a list, unless the field has a limit of its own.
inline constexpr std::size_t max_field_size = 1024;

/// Returns `object.at(name).get<T>()`, or throws `bad_record` with the field's name. It also
/// refuses what nlohmann_json would convert silently: a negative, fractional or oversized number,
/// and an unknown word for an enum. `limit` is a number's largest value, or a string's or list's
/// size.
template <class T>
T get_field(const Json& object, const char* name,
            std::uint64_t limit = std::is_integral_v<T> ? UINT64_MAX : max_field_size) {
  const auto require = [name](bool holds, std::string_view otherwise) {
    if (!holds) throw make_error(errc::bad_record, "its field \"{}\" {}", name, otherwise);
  };
  require(object.contains(name), "is missing");
  const Json& json = object.at(name);
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    require(json.is_number_unsigned(), "is not a whole number");
    limit = std::min<std::uint64_t>(limit, std::numeric_limits<T>::max());
    require(json.get<std::uint64_t>() <= limit, "is too large");
  }
  T value{};
  try {
    json.get_to(value);
  } catch (const Json::exception&) {
    require(false, "has the wrong type");
  } catch (const std::invalid_argument& error) {
    require(false, error.what());
  }
  if constexpr (std::is_enum_v<T>) require(Json(value) == json, "has an unknown value");
  if constexpr (requires { value.size(); }) require(value.size() <= limit, "is too long");
  if constexpr (std::is_same_v<T, std::vector<std::string>>) {
    for (const std::string& item : value) require(item.size() <= max_field_size, "is too long");
  }
  return value;
}

}  // namespace farpoint::detail
