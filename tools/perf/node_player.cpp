// The tests put, get and fadd.

#include <deque>

#include "command.hpp"
#include "farpoint/rendezvous/server.hpp"
#include "measure/initiator.hpp"
#include "perf/player.hpp"

namespace farpoint::tools::perf {
namespace {

std::string chosen(const std::string& option, const char* variable) {
  return option.empty() ? environment(variable) : option;
}

class NodePlayer final : public Player {
 public:
  NodePlayer(const Spec& spec, const Seat& seat)
      : spec_(spec),
        seat_(seat),
        workload_(Workload::strided(spec.blocks, spec.size, spec.threads)) {
    options_.name = fmt::format("perf-{:016x}-{}", random_id(),
                                seat.role == Role::server ? "owner" : "initiator");
    options_.rendezvous = chosen(options_.rendezvous, "FARPOINT_RENDEZVOUS");
    if (const auto path = spec.flags.find("--path"); path != spec.flags.end())
      options_.path = parse_path(path->second);
    if (stays_on_loopback(seat)) options_.devices = "lo";
    if (seat.role != Role::both && lower_case(options_.rendezvous).starts_with("mem://")) {
      throw Error(errc::invalid_argument,
                  "two processes cannot meet in a mem:// store; leave it out");
    }
    if (seat.role != Role::client) own_segments();
  }

  Json greeting() const override {
    const bool lends_store = scratch_ || server_;
    return {{"node", options_.name},
            {"store", lends_store ? options_.rendezvous : ""},
            {"token", lends_store ? options_.token : ""}};
  }

  void join(const Json& peer) override {
    if (seat_.role == Role::server) return;
    if (peer.at("store") != "") {
      options_.rendezvous = peer.at("store");
      options_.token = peer.at("token");
    }
    if (!node_) node_.emplace(options_);
    for (unsigned thread = 0; thread < spec_.threads; ++thread) {
      // By itself, `connect` would wait out its timeout for a dead owner to come back.
      Request<Endpoint> connecting = node_->connect(peer.at("node").get<std::string>());
      while (!connecting.wait_for(std::chrono::milliseconds(50))) seat_.check();
      local_.push_back(spec_.send_memory == ucp::MemoryType::host
                           ? pages_.emplace_back(workload_.extent).bytes()
                           : allocate(fmt::format("local-{}", thread), spec_.send_memory));
      initiators_.emplace_back(*node_, connecting.wait(), segment_name(thread), workload_,
                               local_.back());
    }
  }

  void prepare(std::uint32_t seed) override {
    if (!spec_.in_host_memory()) return;
    workload_.reseed(seed);
    const auto load = [&](Side side, std::span<std::byte> memory) {
      const bool source = (side == Side::remote) == (spec_.test->verb == Test::Verb::get);
      source ? workload_.load(side, memory) : Workload::scrub(side, memory);
    };
    for (const auto memory : local_) load(Side::local, memory);
    for (const auto memory : remote_) load(Side::remote, memory);
    for (Initiator& initiator : initiators_) initiator.forget_sum();
  }

  void initiate(unsigned thread, std::uint64_t iterations, Sampler& sampler) override {
    Initiator& initiator = initiators_[thread];
    const auto repeat = [&](auto iteration) {
      for (std::uint64_t i = 0; i < iterations; ++i) {
        iteration();
        sampler.tick();
      }
    };
    if (spec_.test->verb == Test::Verb::put) return repeat([&] { initiator.put(); });
    if (spec_.test->verb == Test::Verb::get) return repeat([&] { initiator.get(); });
    repeat([&] { initiator.fetch_add(1); });
  }

  void respond(unsigned /*thread*/, std::uint64_t /*iterations*/) override {}
  void await_word() override {}

  void verify(std::uint64_t /*iterations*/) override {
    if (!spec_.in_host_memory()) return;
    if (spec_.test->is_atomic()) {
      for (Initiator& initiator : initiators_) initiator.fetch_add(0);
      return;
    }
    for (const auto memory : local_) workload_.check(Side::local, memory);
    for (const auto memory : remote_) workload_.check(Side::remote, memory);
  }

  Way way() const override {
    const Route route = initiators_.front().segment().route(location(spec_.send_memory, "*"));
    Way way{route.transport, std::string(to_string(route.path)), {}};
    for (const Route::RailPair& rail : route.rails) way.devices.push_back(rail.local_device);
    return way;
  }

 private:
  static std::string segment_name(unsigned thread) { return fmt::format("blocks-{}", thread); }
  static std::string location(ucp::MemoryType type, const char* host) {
    return type == ucp::MemoryType::host ? host : fmt::format("{}:0", to_string(type));
  }

  std::span<std::byte> allocate(const std::string& name, ucp::MemoryType type) {
    return segments_
        .emplace_back(node_->allocate(name, workload_.extent, {.location = location(type, "")}))
        .bytes();
  }

  /// With no store named, the server brings one for the run.
  void find_store() {
    const std::string address = seat_.control != nullptr ? seat_.control->own_address() : "";
    if (!options_.rendezvous.empty()) return;
    if (!address.empty()) {
      options_.token = fmt::format("{:016x}{:016x}", random_id(), random_id());
      server_.emplace(ServerOptions{.listen = address + ":0", .token = options_.token});
      options_.rendezvous = server_->url() + "/perf";
    } else if (seat_.one_host) {
      options_.rendezvous = scratch_.emplace().url();
    }
  }

  void own_segments() {
    find_store();
    node_.emplace(options_);
    for (unsigned thread = 0; thread < spec_.threads; ++thread) {
      if (spec_.heap) {
        const std::span<std::byte> bytes = pages_.emplace_back(workload_.extent).bytes();
        remote_.push_back(
            segments_.emplace_back(node_->expose(segment_name(thread), bytes)).bytes());
      } else {
        remote_.push_back(allocate(segment_name(thread), spec_.receive_memory));
      }
    }
  }

  const Spec& spec_;
  const Seat& seat_;
  NodeOptions options_ = seat_.options;
  Workload workload_;
  std::optional<ScratchStore> scratch_;
  std::optional<StoreServer> server_;
  std::deque<Pages> pages_;
  std::optional<Node> node_;
  std::vector<Segment> segments_;
  std::vector<std::span<std::byte>> local_;
  std::vector<std::span<std::byte>> remote_;
  std::deque<Initiator> initiators_;
};

}  // namespace

bool stays_on_loopback(const Seat& seat) {
  const auto local = [](const std::string& name) {
    return name == "self" || name == "shm" || name == "sm" || name == "tcp";
  };
  const std::string transports =
      chosen(chosen(seat.options.transports, "FARPOINT_TRANSPORTS"), "UCX_TLS");
  return seat.one_host &&
         chosen(chosen(seat.options.devices, "FARPOINT_DEVICES"), "UCX_NET_DEVICES").empty() &&
         std::ranges::all_of(split_list(lower_case(transports)), local);
}

std::unique_ptr<Player> make_node_player(const Spec& spec, const Seat& seat) {
  return std::make_unique<NodePlayer>(spec, seat);
}

}  // namespace farpoint::tools::perf
