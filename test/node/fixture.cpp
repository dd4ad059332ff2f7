#include "node/fixture.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace farpoint::test {
namespace {

/// The first is what a node chooses for memory from `allocate`.
std::vector<Way> ways_of(const Row& row) {
  const std::string family = row.transports.substr(0, row.transports.find_first_of("_,"));
  const auto chosen = [&](Path path, Backing backing) { return Way{row, family, path, backing}; };
  const auto forced = [&](Path path, Backing backing) {
    return Way{row, family, path, backing, true};
  };
  if (row.name == "shm+ib") return {chosen(Path::mapped, Backing::allocated)};
  if (family == "self" || family == "shm") {
    return {chosen(Path::mapped, Backing::allocated), chosen(Path::carried, Backing::heap),
            forced(Path::direct, Backing::allocated)};
  }
  if (family == "tcp" || family == "ud") {
    return {chosen(Path::carried, Backing::allocated), forced(Path::direct, Backing::heap)};
  }
  return {chosen(Path::direct, Backing::allocated), forced(Path::carried, Backing::heap)};
}

}  // namespace

Way shm_mapped() { return ways_of(row("shm")).front(); }
Way tcp_carried() { return ways_of(row("tcp")).front(); }

void for_each_way(const Scope& scope, void (*body)(const Way&)) {
  const Feature feature{.feature = scope.feature,
                        .rows = scope.rows,
                        .except = scope.except + ",cuda_copy,cuda_ipc,rocm"};
  const Strings paths = split_list(scope.paths);
  const auto listed = [&](const std::string& item) { return std::ranges::count(paths, item) > 0; };
  for_each_row(feature, [&](const Row& row) {
    const std::vector<Way> ways = ways_of(row);
    bool any = false;
    for (const Way& way : ways) {
      const std::string path(to_string(way.path));
      if (paths.empty() || listed(path) || listed(row.name + " " + path) ||
          (listed("first") && &way == ways.data())) {
        any = true;
        SECTION(path) { body(way); }
      }
    }
    if (!any) skip("this row has none of the paths " + scope.paths);
  });
}

bool mentions(const Error& error, const std::string& text) {
  UNSCOPED_INFO("the message: " << error.what());
  return std::string_view(error.what()).find(text) != std::string_view::npos;
}

NodeOptions Job::options(const std::string& name) const {
  return {.name = name,
          .rendezvous = directory.url(),
          .transports = way.row.transports,
          .devices = way.row.devices,
          .path = way.forced ? std::optional(way.path) : std::nullopt,
          .timeout = scaled(30s)};
}

std::vector<Store::Entry> Job::records() const {
  return open_store(directory.url())->list("").entries;
}

const RemoteSegment& Job::checked(const RemoteSegment& segment) const {
  const Route route = segment.route();
  if (segment.path() != way.path || route.path != way.path || route.transport != way.family) {
    throw std::runtime_error(join(
        {"wanted", std::string(to_string(way.path)), "on", way.family, "but got",
         std::string(to_string(segment.path())), "on", route.transport, "because", route.reason},
        " "));
  }
  return segment;
}

Pair::Pair(const Way& chosen, std::size_t size)
    : Job(chosen),
      node(options("user")),
      owner_name(way.row.self() ? "user" : "owner"),
      owner(way.row.self() ? Actor(node) : Actor(options("owner"))),
      ep(connect()),
      data(add("data", size)) {}

void Pair::reconnect() {
  ep = connect();
  data = checked(result(ep.open("data")));
}

RemoteSegment Pair::add(const std::string& name, std::size_t size, Traits traits) {
  if (!traits.backing) traits.backing = way.backing;
  owner.create(name, size, traits);
  RemoteSegment segment = result(ep.open(name));
  ensure(segment.name() == name && segment.size() == size, "the segment is the one named");
  if (traits.backing == way.backing && size > 0) checked(segment);
  return segment;
}

void Pair::fill(std::uint64_t seed, const std::string& segment) {
  owner.run([](Stage& stage, const std::string& name,
               std::uint64_t with) { fill_pattern(stage.bytes(name), with); },
            segment, seed);
}

Bytes Pair::read(std::size_t offset, std::size_t size, const std::string& segment) {
  return owner.run(
      [](Stage& stage, const std::string& name, std::size_t from, std::size_t count) {
        const auto part = stage.bytes(name).subspan(from, count);
        return Bytes(part.begin(), part.end());
      },
      segment, offset, size);
}

std::uint64_t Pair::word(std::size_t offset, const std::string& segment) {
  std::uint64_t value = 0;
  copy_to(room_in(value), 0, read(offset, sizeof value, segment));
  return value;
}

std::error_code Pair::withdraw(const std::string& segment) {
  return owner.run(
      [](Stage& stage, const std::string& name) {
        return outcome(stage.segments.at(name).withdraw());
      },
      segment);
}

std::string Pair::next_notification() {
  return owner.run([](Stage& stage) { return result(stage.node->next_notification()).payload; });
}

}  // namespace farpoint::test
