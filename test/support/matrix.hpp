// One test body, run once for each transport. The rows are listed in matrix.cpp.
//
//   MATRIX_TEST("a tag receive honours its mask", "[threads]",
//               .layer = test::Layer::thin, .feature = "tag") {      // has `const Row& row`
//     test::Peer peer("echo", {.args = {row.name}});                 // there: test::row(args[0])
//     ... configure TLS = row.ucx_tls and NET_DEVICES = row.ucx_devices ...
//     REQUIRE(row.expects(the_transport_in_use));
//   }
//
// A row that this machine lacks is skipped with the reason. FARPOINT_TEST_REQUIRE=rc_v,ud_v makes
// any skip of those rows a failure, and FARPOINT_TEST_ROWS=shm,tcp leaves the other rows out.
// SECTION and GENERATE work inside the body.
#pragma once

#include "support/peer.hpp"
#include "support/test.hpp"

namespace farpoint::test {

struct Row {
  std::string name{};
  /// For the thin layer: UCX's TLS and NET_DEVICES.
  std::string ucx_tls{};
  std::string ucx_devices{};
  /// UCX's names for the transport that carries the data, comma-separated where it may choose.
  std::string ucx_transport{};
  /// For a Node: `NodeOptions::transports` and `devices`.
  std::string transports{};
  std::string devices{};
  /// `host`, `cuda` or `rocm`: where the row's buffers belong.
  std::string memory{};
  /// Why this machine cannot run it; empty if it can.
  std::string absent{};

  bool expects(std::string_view transport) const;
  /// The peer is the worker or node itself, not another process.
  bool self() const { return name == "self"; }
};

Row row(std::string_view name);

enum class Layer { thin, node };

struct Feature {
  Layer layer = Layer::node;
  /// A line of the final table: `tag`, `rma`, `atomics`, `am`, `stream`, ...
  std::string feature{};
  /// The rows that it applies to, comma-separated; all when empty.
  std::string rows{};
  /// The rows that it does not apply to.
  std::string except{};
};

void for_each_row(const Feature& feature, const std::function<void(const Row&)>& body);

/// Marks the running row as one that UCX cannot do. Call it after checking the error that the user
/// gets, and then return.
void ucx_cannot(const std::string& reason);

}  // namespace farpoint::test

#define FARPOINT_MATRIX_TEST(function, name, tags, ...)                                         \
  static void function(const ::farpoint::test::Row&);                                           \
  TEST_CASE(name, "[matrix]" tags) { ::farpoint::test::for_each_row({__VA_ARGS__}, function); } \
  static void function(const ::farpoint::test::Row& row)

#define MATRIX_TEST(name, tags, ...) \
  FARPOINT_MATRIX_TEST(FARPOINT_TEST_JOIN(matrix_test_, __COUNTER__), name, tags, __VA_ARGS__)
