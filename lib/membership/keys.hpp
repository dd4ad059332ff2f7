#pragma once

// A name goes into a key as its length, a colon and its bytes. So no name needs escaping, and no
// name's key is a prefix of another's.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/format.hpp"

namespace farpoint::detail::keys {

inline constexpr std::string_view nodes = "nodes/";
/// Tombstones, which mark a clean exit, lie under `nodes` so that one watch sees both.
inline constexpr std::string_view tombstones = "nodes/left/";
inline constexpr std::string_view segments = "segments/";
inline constexpr std::string_view all_requests = "requests/";
inline constexpr std::string_view barriers = "barriers/";

inline std::string node(std::string_view name) {
  return fmt::format("{}{}:{}", nodes, name.size(), name);
}

inline std::string tombstone(std::uint64_t incarnation) {
  return fmt::format("{}{:016x}", tombstones, incarnation);
}

inline std::string segment(std::string_view node, std::string_view name) {
  return fmt::format("{}{}:{}/{}:{}", segments, node.size(), node, name.size(), name);
}

/// The prefix of all the requests to one node.
inline std::string requests(std::uint64_t target) {
  return fmt::format("{}{:016x}/", all_requests, target);
}

inline std::string request(std::uint64_t target, std::uint64_t caller) {
  return fmt::format("{}{:016x}", requests(target), caller);
}

/// The prefix of all the keys of a barrier.
inline std::string barrier(std::string_view name) {
  return fmt::format("{}{}:{}/", barriers, name.size(), name);
}

inline std::string round(std::string_view name) { return barrier(name) + "round"; }

/// The prefix of a round's arrivals and outcome.
inline std::string of_round(std::string_view name, std::uint64_t round) {
  return fmt::format("{}{:016x}/", barrier(name), round);
}

inline std::string outcome(std::string_view name, std::uint64_t round) {
  return of_round(name, round) + "outcome";
}

/// The key of one part of a list of released members. It lies outside `of_round`, because the
/// round's counter has no use for it.
inline std::string released(std::string_view name, std::uint64_t list, std::size_t part) {
  return fmt::format("{}released/{:016x}/{}", barrier(name), list, part);
}

inline std::string arrivals(std::string_view name, std::uint64_t round) {
  return of_round(name, round) + "arrived/";
}

/// If `key` is that of a round's outcome, returns the prefix of that round's arrivals.
inline std::optional<std::string> arrivals_beside(std::string_view key) {
  if (!key.ends_with("/outcome")) return std::nullopt;
  return fmt::format("{}/arrived/", key.substr(0, key.rfind('/')));
}

inline std::string arrival(std::string_view name, std::uint64_t round, std::uint64_t incarnation) {
  return fmt::format("{}{:016x}", arrivals(name, round), incarnation);
}

}  // namespace farpoint::detail::keys
