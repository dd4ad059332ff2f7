// One record of each kind with every field set.
#pragma once

#include "membership/keys.hpp"
#include "membership/records.hpp"

namespace farpoint::test {

/// The node of test/formats/1, with the fields that release 0.1.0 had.
inline detail::NodeRecord released_node() {
  const detail::Place place{"boot", 11, 12};
  return {.info = {.peer = {"decode", 0xfedcba9876543210, "host", 77, {"\0\x80", 2}},
                   .place = place,
                   .wire_version = 3,
                   .ucx_version = "1.13.1",
                   .local_transports = {"self", "shm"},
                   .matrix = {{"cpu:0", {{"mlx5_0"}, {"mlx5_1"}}}},
                   .rails = {{1, 2, "tcp", "eth0", 8192, 65536, {"\0\xff\"", 3}, "", 0}},
                   .addresses = {},
                   .key = ""},
          .presence = {0xfedcba9876543210, place, 77, 13, 14, {{"2001:db8::1", 4000}}},
          .lease = std::chrono::seconds(10)};
}

inline detail::NodeRecord sample_node() {
  detail::NodeRecord node = released_node();
  node.info.rails[0].listener_host = "192.0.2.1";
  node.info.rails[0].listener_port = 4001;
  node.info.addresses = {{"2001:db8::1", 7400, "eth0"}, {"pod-7.example", 31400}};
  node.info.tcp = true;
  node.info.key = {"\0secret\xff", 8};
  node.presence.addresses = node.info.addresses;
  return node;
}

inline detail::PeerRequest sample_request() {
  return {detail::PeerRequest::Wants::dial, "prefill", 1, 0xfedcba9876543210};
}

inline detail::SegmentInfo sample_segment() {
  detail::SegmentInfo segment;
  segment.name = "kv";
  segment.incarnation = 0xfedcba9876543210;
  segment.generation = 5;
  segment.address = 0xffff800000001000;
  segment.length = 4096;
  segment.location = "cpu:1";
  segment.access = Access::read_only;
  segment.atomics = AtomicAgent::nic;
  segment.atomic_rail = 6;
  segment.arena_offset = 8192;
  segment.keys = {{1, 2, {"\0\1\2\xfe", 4}}};
  return segment;
}

}  // namespace farpoint::test
