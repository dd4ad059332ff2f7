#include "node/fixture.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace farpoint::test {
namespace {

/// The first variant has the path that a node chooses by default for memory from `allocate`.
std::vector<Variant> variants_of(const Row& row) {
  const std::string family = row.transports.substr(0, row.transports.find_first_of("_,"));
  const auto chosen = [&](Path path, Backing backing) {
    return Variant{row, family, path, backing};
  };
  const auto forced = [&](Path path, Backing backing) {
    return Variant{row, family, path, backing, true};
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

Variant shm_mapped() { return variants_of(row("shm")).front(); }
Variant tcp_carried() { return variants_of(row("tcp")).front(); }

void for_each_variant(const VariantFilter& scope, void (*body)(const Variant&)) {
  const Feature feature{.feature = scope.feature,
                        .rows = scope.rows,
                        .except = scope.except + ",cuda_copy,cuda_ipc,rocm"};
  const Strings paths = split_list(scope.paths);
  const auto listed = [&](const std::string& item) { return std::ranges::count(paths, item) > 0; };
  // In the guest, each path costs seconds. A test that names the path `all` still takes them all.
  const bool one_path = environment("FARPOINT_TEST_ONE_PATH") == "1" && !listed("all");
  for_each_row(feature, [&](const Row& row) {
    const std::vector<Variant> variants = variants_of(row);
    bool any = false;
    for (const Variant& variant : variants) {
      const std::string path(to_string(variant.path));
      if (any && one_path) break;
      if (paths.empty() || listed("all") || listed(path) || listed(row.name + " " + path) ||
          (listed("first") && &variant == variants.data())) {
        any = true;
        SECTION(path) { body(variant); }
      }
    }
    if (!any) not_applicable("this row has none of the paths " + scope.paths);
  });
}

bool mentions(const Error& error, const std::string& text) {
  UNSCOPED_INFO("the message: " << error.what());
  return std::string_view(error.what()).find(text) != std::string_view::npos;
}

NodeOptions Job::options(const std::string& name) const {
  return {.name = name,
          .rendezvous = directory.url(),
          .transports = variant.row.transports,
          .devices = variant.row.devices,
          .path = variant.forced ? std::optional(variant.path) : std::nullopt,
          .timeout = scaled(30s),
          .threads = variant.threads};
}

std::vector<Store::Entry> Job::records() const {
  return open_store(directory.url())->list("").entries;
}

const RemoteSegment& Job::checked(const RemoteSegment& segment) const {
  const Route route = segment.route();
  if (segment.path() != variant.path || route.path != variant.path ||
      route.transport != variant.family) {
    throw std::runtime_error(join(
        {"wanted", std::string(to_string(variant.path)), "on", variant.family, "but got",
         std::string(to_string(segment.path())), "on", route.transport, "because", route.reason},
        " "));
  }
  return segment;
}

Pair::Pair(const Variant& chosen, std::size_t size)
    : Job(chosen),
      node(options("user")),
      owner_name(variant.row.self() ? "user" : "owner"),
      owner(variant.row.self() ? NodeProcess(node) : NodeProcess(options("owner"))),
      ep(connect()),
      data(add("data", size)) {}

void Pair::reconnect() {
  ep = connect();
  data = checked(result(ep.open("data")));
}

RemoteSegment Pair::add(const std::string& name, std::size_t size, SegmentKind kind) {
  if (!kind.backing) kind.backing = variant.backing;
  owner.create(name, size, kind);
  RemoteSegment segment = result(ep.open(name));
  ensure(segment.name() == name && segment.size() == size, "the segment is the one named");
  if (kind.backing == variant.backing && size > 0) checked(segment);
  return segment;
}

void Pair::fill(std::uint64_t seed, const std::string& segment) {
  owner.run([](ProcessState& state, const std::string& name,
               std::uint64_t with) { fill_pattern(state.bytes(name), with); },
            segment, seed);
}

Bytes Pair::read(std::size_t offset, std::size_t size, const std::string& segment) {
  return owner.run(
      [](ProcessState& state, const std::string& name, std::size_t from, std::size_t count) {
        const auto part = state.bytes(name).subspan(from, count);
        return Bytes(part.begin(), part.end());
      },
      segment, offset, size);
}

std::uint64_t Pair::word(std::size_t offset, const std::string& segment) {
  std::uint64_t value = 0;
  copy_to(writable_bytes_of(value), 0, read(offset, sizeof value, segment));
  return value;
}

std::error_code Pair::withdraw(const std::string& segment) {
  return owner.run(
      [](ProcessState& state, const std::string& name) {
        return outcome(state.segments.at(name).withdraw());
      },
      segment);
}

std::string Pair::next_notification() {
  return owner.run(
      [](ProcessState& state) { return result(state.node->next_notification()).payload; });
}

}  // namespace farpoint::test
