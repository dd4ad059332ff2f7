// The matrix's rows crossed with the paths, and an owner and a user that are joined in that way.
//
//   WAY_TEST("a put arrives", "[node]", .feature = "rma") {      // has `const Way& way`
//     Pair pair(way, 4096);
//     pair.ep.put(block, pair.data.at(0));
//     REQUIRE(outcome(pair.ep.flush()) == ok);
//     CHECK(pair.holds(block));
//   }
//
// To run one cell: test_node "a put arrives" -c shm -c carried
#pragma once

#include "farpoint/rendezvous/store.hpp"
#include "node/actor.hpp"
#include "support/matrix.hpp"

namespace farpoint::test {

struct Way {
  Row row;
  /// What `Route::transport` must say.
  std::string family;
  Path path = Path::automatic;
  Backing backing = Backing::allocated;
  /// Otherwise a node must choose the path by itself.
  bool forced = false;

  /// Whether the NIC is Soft-RoCE, which is far slower than a real one.
  bool emulated() const { return row.devices.starts_with("rxe"); }
};

Way shm_mapped();
Way tcp_carried();

/// As `Feature`, over the rows of host memory.
struct Scope {
  std::string feature{};
  std::string rows{};
  std::string except{};
  /// Such as `carried,tcp direct`; `first` is each row's own choice. All when empty.
  std::string paths{};
};

void for_each_way(const Scope& scope, void (*body)(const Way&));

/// Whether the message contains `text`. A failed check shows the message.
bool mentions(const Error& error, const std::string& text);

/// A private store, and the options of its nodes.
struct Job {
  explicit Job(Way chosen = shm_mapped()) : way(std::move(chosen)) {}

  NodeOptions options(const std::string& name) const;
  std::vector<Store::Entry> records() const;
  /// Throws unless the segment is reached on the way's transport and path.
  const RemoteSegment& checked(const RemoteSegment& segment) const;

  Way way;
  TempDir directory;
};

/// The node "user", here, has opened the segment "data" of the node "owner", in another process.
/// In the row `self` the user is its own owner.
struct Pair : Job {
  explicit Pair(const Way& chosen, std::size_t size = 64);

  Endpoint connect() const { return result(node.connect(owner_name)); }
  /// Sets `ep` and `data` anew.
  void reconnect();
  /// Makes a segment at the owner, by default with the way's backing, and opens it.
  RemoteSegment add(const std::string& name, std::size_t size, Traits traits = {});

  // These act in the owner, on its own memory.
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
  Actor owner;
  Endpoint ep;
  RemoteSegment data;
};

}  // namespace farpoint::test

#define FARPOINT_WAY_TEST(function, name, tags, ...)                                            \
  static void function(const ::farpoint::test::Way&);                                           \
  TEST_CASE(name, "[matrix]" tags) { ::farpoint::test::for_each_way({__VA_ARGS__}, function); } \
  static void function(const ::farpoint::test::Way& way)

#define WAY_TEST(name, tags, ...) \
  FARPOINT_WAY_TEST(FARPOINT_TEST_JOIN(way_test_, __COUNTER__), name, tags, __VA_ARGS__)
