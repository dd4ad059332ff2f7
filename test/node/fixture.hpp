// Runs one test body for each variant, which is a transport (a row of the matrix) and a path. Pair
// gives the body two nodes that are connected by that variant.
//
//   VARIANT_TEST("a put arrives", "[node]", .feature = "rma") {  // has `const Variant& variant`
//     Pair pair(variant, 4096);
//     pair.ep.put(block, pair.data.at(0));
//     REQUIRE(outcome(pair.ep.flush()) == ok);
//     CHECK(pair.holds(block));
//   }
//
// To run one variant: test_node "a put arrives" -c shm -c carried
#pragma once

#include "farpoint/rendezvous/store.hpp"
#include "node/node_process.hpp"
#include "support/matrix.hpp"

namespace farpoint::test {

struct Variant {
  Row row;
  /// What `Route::transport` must say.
  std::string family;
  Path path = Path::automatic;
  Backing backing = Backing::allocated;
  /// Whether `NodeOptions::path` forces the path. If not, the node must choose it by itself.
  bool forced = false;
  /// The `NodeOptions::threads` of the nodes.
  std::optional<unsigned> threads{};

  /// Whether the NIC is Soft-RoCE, which is far slower than a real one.
  bool emulated() const { return row.devices.starts_with("rxe"); }
};

Variant shm_mapped();
Variant tcp_carried();

/// Selects a test's variants. The first three fields are those of `Feature`; GPU rows never run.
struct VariantFilter {
  std::string feature{};
  std::string rows{};
  std::string except{};
  /// The paths to run, or all when empty. `carried` selects that path on every row, `tcp direct`
  /// one path on one row, and `first` the path that a node chooses by default.
  std::string paths{};
};

void for_each_variant(const VariantFilter& scope, void (*body)(const Variant&));

/// Whether the message contains `text`. A failed check shows the message.
bool mentions(const Error& error, const std::string& text);

/// A private rendezvous store, and the options for nodes that use it.
struct Job {
  explicit Job(Variant chosen = shm_mapped()) : variant(std::move(chosen)) {}

  NodeOptions options(const std::string& name) const;
  std::vector<Store::Entry> records() const;
  /// Throws unless the segment is reached on the variant's transport and path.
  const RemoteSegment& checked(const RemoteSegment& segment) const;

  Variant variant;
  TempDir directory;
};

/// The node "user" in this process, which has opened the segment "data" of the node "owner" in
/// another. In the row `self` there is one node, which opens its own segment.
struct Pair : Job {
  explicit Pair(const Variant& chosen, std::size_t size = 64);

  Endpoint connect() const { return result(node.connect(owner_name)); }
  /// Connects again, and replaces `ep` and `data`.
  void reconnect();
  /// Makes a segment at the owner, by default with the variant's backing, and opens it.
  RemoteSegment add(const std::string& name, std::size_t size, SegmentKind kind = {});

  // These run in the owner's process, on its own memory.
  void fill(std::uint64_t seed, const std::string& segment = "data");
  Bytes read(std::size_t offset, std::size_t size, const std::string& segment = "data");
  std::uint64_t word(std::size_t offset, const std::string& segment = "data");
  bool holds(std::span<const std::byte> expected, const std::string& segment = "data") {
    return owner.holds(expected, segment);
  }
  std::error_code withdraw(const std::string& segment = "data");
  std::string next_notification();

  Node node;
  std::string owner_name;
  NodeProcess owner;
  Endpoint ep;
  RemoteSegment data;
};

}  // namespace farpoint::test

#define FARPOINT_VARIANT_TEST(function, name, tags, ...)         \
  static void function(const ::farpoint::test::Variant&);        \
  TEST_CASE(name, "[matrix]" tags) {                             \
    ::farpoint::test::for_each_variant({__VA_ARGS__}, function); \
  }                                                              \
  static void function(const ::farpoint::test::Variant& variant)

#define VARIANT_TEST(name, tags, ...) \
  FARPOINT_VARIANT_TEST(FARPOINT_TEST_JOIN(variant_test_, __COUNTER__), name, tags, __VA_ARGS__)
