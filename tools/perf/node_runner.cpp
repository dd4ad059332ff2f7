// The tests on the Node API: put, get and fadd.

#include <deque>

#include "base/network.hpp"
#include "command.hpp"
#include "measure/initiator.hpp"
#include "node_options.hpp"
#include "perf/runner.hpp"

namespace farpoint::tools::perf {
namespace {

std::string chosen(const std::string& option, const char* variable) {
  return option.empty() ? environment(variable) : option;
}

NodeOptions options_for(const Spec& spec, const Participant& self) {
  NodeOptions options = self.options;
  options.name = fmt::format("perf-{:016x}-{}", random_id(),
                             self.role == Role::server ? "owner" : "initiator");
  if (const auto path = spec.flags.find("--path"); path != spec.flags.end())
    options.path = parse_path(path->second);
  if (stays_on_loopback(self)) options.devices = "lo";
  if (self.control != nullptr && self.control->by_name()) {
    const auto listen = parse_host_ports(chosen(options.listen, "FARPOINT_LISTEN"));
    if (listen && listen->port != 0 && listen->port == listen->last_port) {
      throw Error(errc::invalid_argument,
                  "with --name or --peer, a test's node needs a second port; listen on a range "
                  "such as :7400-7401");
    }
    return options;
  }
  // The owner's card goes over the control connection, so the nodes need no store.
  if (chosen(options.rendezvous, "FARPOINT_RENDEZVOUS").empty()) options.rendezvous = "none";
  // `--listen` places the control port too, so it is no error beside `--transports shm`.
  if (!uses_network(options)) {
    options.listen.clear();
    return options;
  }
  if (self.role == Role::server) return options;
  // On one host, the owner has taken the port that the user named.
  if (self.one_host) options.listen = "127.0.0.1";
  return for_dialling(options);
}

class NodeRunner final : public Runner {
 public:
  NodeRunner(const Spec& spec, const Participant& self)
      : spec_(spec),
        self_(self),
        workload_(Workload::strided(spec.blocks, spec.size, spec.threads)),
        node_(options_for(spec, self)) {
    if (self.role != Role::client) make_segments();
  }

  Json connection_info() const override {
    return self_.role == Role::client ? Json::object() : Json{{"card", node_.card()}};
  }

  void connect(const Json& peer) override {
    if (self_.role == Role::server) return;
    const std::string owner = self_.role == Role::both
                                  ? node_.self().name
                                  : node_.introduce(peer.at("card").get<std::string>()).name;
    for (unsigned thread = 0; thread < spec_.threads; ++thread) {
      // `connect` alone would wait its whole timeout for a dead server to restart.
      Request<Endpoint> connecting = node_.connect(owner);
      while (!connecting.wait_for(std::chrono::milliseconds(50))) self_.check();
      local_.push_back(spec_.send_memory == ucp::MemoryType::host
                           ? pages_.emplace_back(workload_.extent).bytes()
                           : allocate(fmt::format("local-{}", thread), spec_.send_memory));
      initiators_.emplace_back(node_, connecting.wait(), segment_name(thread), workload_,
                               local_.back());
    }
  }

  void prepare(std::uint32_t seed) override {
    if (!spec_.verifiable()) return;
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
    if (!spec_.verifiable()) return;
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
        .emplace_back(node_.allocate(name, workload_.extent, {.location = location(type, "")}))
        .bytes();
  }

  void make_segments() {
    for (unsigned thread = 0; thread < spec_.threads; ++thread) {
      if (spec_.heap) {
        const std::span<std::byte> bytes = pages_.emplace_back(workload_.extent).bytes();
        remote_.push_back(
            segments_.emplace_back(node_.expose(segment_name(thread), bytes)).bytes());
      } else {
        remote_.push_back(allocate(segment_name(thread), spec_.receive_memory));
      }
    }
  }

  const Spec& spec_;
  const Participant& self_;
  Workload workload_;
  std::deque<Pages> pages_;
  Node node_;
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
