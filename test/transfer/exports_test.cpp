// Registering a node's segments with a rebuilt rail, while the node goes on.

#include "transfer/target/exports.hpp"

#include "support/test.hpp"

namespace farpoint::detail {
namespace {

struct ExportingNode {
  std::shared_ptr<Export> add(const std::string& name, std::span<std::byte> bytes) {
    const auto segment = std::make_shared<Export>();
    segment->info.name = name;
    const auto regions = std::make_shared<RegionList>();
    regions->add(std::make_shared<Region>(bytes, "cpu:0", Access::read_write, std::span<Domain>()));
    segment->regions = regions;
    exports.add(segment);
    return segment;
  }

  Reactor reactor{{}};
  NodeContext node{.loop = reactor, .self = {}};
  Exports exports{node};
  Domain domain{0, 2, false,
                ucp::Context({.features = {.rma = true}, .overrides = {{"TLS", "self"}}})};
};

TEST_CASE("a segment that is withdrawn during a rail's rebuild is released only after it") {
  const bool fails = GENERATE(false, true);
  std::array<std::byte, 64> bytes{};
  ExportingNode owner;
  const auto kept = owner.add("kept", bytes);
  const auto withdrawn = owner.add("withdrawn", bytes);
  bool released = false;
  withdrawn->when_released.emplace_back([&] { released = true; });

  const auto put_in_place = [&](const Exports::Registrations& made) {
    CHECK(made.size() == 2);
    owner.exports.withdraw(*withdrawn);
    CHECK_FALSE(released);
    if (fails) throw Error(errc::unreachable, "the rail cannot be attached");
    const auto late = owner.add("late", bytes);
    CHECK(owner.exports.move_to(owner.domain, made) == std::vector{kept, late});
    CHECK(kept->regions->all[0]->registration(owner.domain).native() == made.at(kept)[0].native());
    CHECK(late->info.keys.at(0).generation == 2);
  };
  const std::error_code code = test::error_of(
      [&] { owner.exports.register_unlocked(owner.reactor, owner.domain, put_in_place); });
  CHECK(bool(code) == fails);
  CHECK(released);
  CHECK(kept->info.keys.size() == (fails ? 0 : 1));
  owner.exports.withdraw(*kept);
  CHECK(kept->released());
}

}  // namespace
}  // namespace farpoint::detail
