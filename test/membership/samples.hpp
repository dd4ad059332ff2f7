// One record of each kind with every field set.
#pragma once

#include "membership/keys.hpp"
#include "membership/records.hpp"
#include "transfer/wire/handshake.hpp"

namespace farpoint::test {

inline detail::RailInfo sample_rail() {
  return {1, 2, "tcp", "eth0", 8192, 65536, {"\0\xff\"", 3}};
}

inline detail::NodeRecord sample_node() {
  const detail::Place place{"boot", 11, 12};
  return {.info = {.peer = {"decode", 0xfedcba9876543210, "host", 77, {"\0\x80", 2}},
                   .place = place,
                   .wire_version = 3,
                   .ucx_version = "1.13.1",
                   .local_transports = {"self", "shm"},
                   .matrix = {{"cpu:0", {{"mlx5_0"}, {"mlx5_1"}}}},
                   .rails = {sample_rail()}},
          .presence = {0xfedcba9876543210, place, 77, 13, 14, {{"2001:db8::1", 4000}}},
          .lease = std::chrono::seconds(10)};
}

inline detail::SegmentInfo sample_segment() {
  return {.name = "kv",
          .incarnation = 0xfedcba9876543210,
          .generation = 5,
          .address = 0xffff800000001000,
          .length = 4096,
          .location = "cpu:1",
          .access = Access::read_only,
          .atomics = AtomicAgent::nic,
          .atomic_rail = 6,
          .arena_offset = 8192,
          .keys = {{1, 2, {"\0\1\2\xfe", 4}}}};
}

inline detail::Hello sample_hello() { return {"prefill", 1, 2, 3, 4, "1.22.0", sample_rail()}; }

}  // namespace farpoint::test
