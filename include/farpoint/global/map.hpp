#pragma once

#include <optional>
#include <string>
#include <vector>

#include "farpoint/global/handle.hpp"

namespace farpoint::global {

struct MapOptions {
  /// If it is not 0, the map keeps to that member for as long as it has room, and so survives the
  /// death of any other. By default it is spread over all. Only the call that makes the map counts.
  Member home = 0;
  /// How long a call waits for another's lock.
  Duration timeout = std::chrono::seconds(30);
};

/// A hash table in global memory, with keys and values of any bytes. It grows as needed. Each call
/// is atomic, also if its caller dies halfway.
///
/// It uses the Handle that opened it, so it belongs to that handle's thread, and its calls may
/// imply an `mfence`. They throw as the handle's do.
class FARPOINT_API Map {
 public:
  /// Opens the map of that name, and makes it if there is none. The name is that of a root.
  [[nodiscard]] static Map open(const Handle& handle, std::string_view name,
                                const MapOptions& options = {});

  /// Adds the key, or replaces its value. If this throws, the key has its old value or the new one.
  void put(std::string_view key, std::string_view value);
  /// It takes no lock unless the map keeps changing, so a warm cache serves it alone.
  [[nodiscard]] std::optional<std::string> get(std::string_view key);
  /// Returns whether the key was there.
  bool erase(std::string_view key);

 private:
  Map() = default;

  Handle handle_;
  std::vector<Address> shards_;
  Duration timeout_{};
};

}  // namespace farpoint::global
