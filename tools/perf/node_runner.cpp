// The tests on the Node API: put, get and fadd.

#include <deque>

#include "command.hpp"
#include "farpoint/rendezvous/server.hpp"
#include "measure/initiator.hpp"
#include "perf/runner.hpp"

namespace farpoint::tools::perf {
namespace {

std::string chosen(const std::string& option, const char* variable) {
  return option.empty() ? environment(variable) : option;
}

class NodeRunner final : public Runner {
 public:
  NodeRunner(const Spec& spec, const Participant& self)
      : spec_(spec),
        self_(self),
        workload_(Workload::strided(spec.blocks, spec.size, spec.threads)) {
    options_.name = fmt::format("perf-{:016x}-{}", random_id(),
                                self.role == Role::server ? "owner" : "initiator");
    options_.rendezvous = chosen(options_.rendezvous, "FARPOINT_RENDEZVOUS");
    if (const auto path = spec.flags.find("--path"); path != spec.flags.end())
      options_.path = parse_path(path->second);
    if (stays_on_loopback(self)) options_.devices = "lo";
    if (self.role != Role::both && lower_case(options_.rendezvous).starts_with("mem://")) {
      throw Error(errc::invalid_argument,
                  "two processes cannot meet in a mem:// store; leave it out");
    }
    if (self.role != Role::client) make_segments();
  }

  Json connection_info() const override {
    const bool provides_store = scratch_ || server_;
    return {{"node", options_.name},
            {"store", provides_store ? options_.rendezvous : ""},
            {"token", provides_store ? options_.token : ""}};
  }

  void connect(const Json& peer) override {
    if (self_.role == Role::server) return;
    if (peer.at("store") != "") {
      options_.rendezvous = peer.at("store");
      options_.token = peer.at("token");
    }
    if (!node_) node_.emplace(options_);
    for (unsigned thread = 0; thread < spec_.threads; ++thread) {
      // `connect` alone would wait its whole timeout for a dead server to restart.
      Request<Endpoint> connecting = node_->connect(peer.at("node").get<std::string>());
      while (!connecting.wait_for(std::chrono::milliseconds(50))) self_.check();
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
      source ? workload_.load(side, memory) : Workload::clear(side, memory);
    };
    for (const auto memory : local_) load(Side::local, memory);
    for (const auto memory : remote_) load(Side::remote, memory);
    for (Initiator& initiator : initiators_) initiator.reset_sum();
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
  void await_control() override {}

  void verify(std::uint64_t /*iterations*/) override {
    if (!spec_.in_host_memory()) return;
    if (spec_.test->is_atomic()) {
      for (Initiator& initiator : initiators_) initiator.fetch_add(0);
      return;
    }
    for (const auto memory : local_) workload_.check(Side::local, memory);
    for (const auto memory : remote_) workload_.check(Side::remote, memory);
  }

  UsedRoute route() const override {
    const Route route = initiators_.front().segment().route(location(spec_.send_memory, "*"));
    UsedRoute used{route.transport, std::string(to_string(route.path)), {}};
    for (const Route::RailPair& rail : route.rails) used.devices.push_back(rail.local_device);
    return used;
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

  /// If the user named no store, the server provides one for this run.
  void find_store() {
    const std::string address = self_.control != nullptr ? self_.control->own_address() : "";
    if (!options_.rendezvous.empty()) return;
    if (!address.empty()) {
      options_.token = fmt::format("{:016x}{:016x}", random_id(), random_id());
      server_.emplace(ServerOptions{.listen = address + ":0", .token = options_.token});
      options_.rendezvous = server_->url() + "/perf";
    } else if (self_.one_host) {
      options_.rendezvous = scratch_.emplace().url();
    }
  }

  void make_segments() {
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
  const Participant& self_;
  NodeOptions options_ = self_.options;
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

bool stays_on_loopback(const Participant& self) {
  const auto local = [](const std::string& name) {
    return name == "self" || name == "shm" || name == "sm" || name == "tcp";
  };
  const std::string transports =
      chosen(chosen(self.options.transports, "FARPOINT_TRANSPORTS"), "UCX_TLS");
  return self.one_host &&
         chosen(chosen(self.options.devices, "FARPOINT_DEVICES"), "UCX_NET_DEVICES").empty() &&
         std::ranges::all_of(split_list(lower_case(transports)), local);
}

std::unique_ptr<Runner> make_node_runner(const Spec& spec, const Participant& self) {
  return std::make_unique<NodeRunner>(spec, self);
}

}  // namespace farpoint::tools::perf
