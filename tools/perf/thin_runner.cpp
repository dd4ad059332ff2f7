// ucx_perftest's tests, on the thin layer.

#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "device/driver.hpp"
#include "farpoint/topology/topology.hpp"
#include "perf/thin_worker.hpp"

namespace farpoint::tools::perf {
namespace {

/// Spells out a list that excludes devices or has optional ones, which UCX 1.13 cannot read.
std::vector<std::string> device_names(const std::string& list) {
  if (list.find_first_of("^?") == std::string::npos) return split_list(list);
  const Topology topology = Topology::discover(split_list(list));
  std::vector<std::string> names;
  for (const Nic& nic : topology.nics())
    names.push_back(nic.kind == NicKind::rdma ? fmt::format("{}:{}", nic.name, nic.port)
                                              : nic.name);
  if (names.empty()) names.emplace_back("lo");
  return names;
}

/// UCX wants `mlx5_0:1` where Farpoint takes `mlx5_0`.
std::string ucx_devices(const std::string& list) {
  std::set<std::string> devices;
  for (const std::string& name : device_names(list)) {
    bool found = false;
    for (const ucp::Resource& resource : ucp::resources()) {
      if (resource.device != name && !resource.device.starts_with(name + ':')) continue;
      devices.insert(resource.device);
      found = true;
    }
    if (!found)
      throw make_error(errc::not_found, "UCX has no device {}; see `farpoint info`", quote(name));
  }
  return join({devices.begin(), devices.end()}, ",");
}

ucp::ContextOptions context_for(const Spec& spec, const Participant& self) {
  const Test& test = *spec.test;
  ucp::ContextOptions options;
  // The receiver acknowledges a one-way test with a tagged message.
  options.features = {.tag = test.is_message(),
                      .rma = !test.is_message(),
                      .atomic32 = test.is_atomic() && spec.size == 4,
                      .atomic64 = test.is_atomic() && spec.size == 8,
                      .stream = test.verb == Test::Verb::stream,
                      .active_messages = test.verb == Test::Verb::active,
                      .wakeup = spec.wakeup || spec.sleeps};
  options.shared = spec.threads > 1;
  const auto set = [&](const char* key, const std::string& flag, const char* variable, auto spell) {
    const std::string value = flag.empty() ? environment(variable) : flag;
    if (!value.empty()) options.overrides[key] = spell(value);
  };
  set("TLS", self.options.transports, "FARPOINT_TRANSPORTS", lower_case);
  set("NET_DEVICES", self.options.devices, "FARPOINT_DEVICES", ucx_devices);
  if (stays_on_loopback(self)) options.overrides["NET_DEVICES"] = "lo";
  return options;
}

/// UCX allocates and copies CUDA memory in the calling thread's context, and makes none itself.
std::optional<device::UseDevice> use_gpu(const Spec& spec) {
  if (!spec.uses_cuda()) return std::nullopt;
  return std::optional<device::UseDevice>(std::in_place, 0);
}

Workload workload_for(const Spec& spec) {
  if (spec.test->is_message()) {
    return Workload::of_pieces(spec.pieces, spec.send_iov ? spec.stride : 0,
                               spec.receive_iov ? spec.stride : 0);
  }
  // In ucp_put_lat the last byte signals arrival, so it holds no payload.
  return Workload::whole(spec.size - (spec.test->shape == Test::Shape::ping_pong ? 1 : 0));
}

class ThinRunner final : public Runner {
 public:
  ThinRunner(const Spec& spec, const Participant& self)
      : spec_(spec),
        self_(self),
        gpu_(use_gpu(spec)),
        data_(workload_for(spec)),
        context_(context_for(spec, self)) {
    for (unsigned i = 0; i < spec.threads; ++i) workers_.emplace_back(context_, spec, self, data_);
  }

  Json connection_info() const override {
    Json workers;
    for (const ThinWorker& worker : workers_) workers.push_back(worker.connection_info());
    return {{"workers", workers}, {"tcp_segments", segments()}};
  }

  void connect(const Json& peer) override {
    if (peer.at("tcp_segments") != segments()) {
      throw Error(errc::incompatible_peer,
                  "the two sides differ in UCX_TCP_TX_SEG_SIZE or UCX_TCP_RX_SEG_SIZE, which "
                  "would crash one of them");
    }
    for (std::size_t i = 0; i < workers_.size(); ++i) workers_[i].connect(peer.at("workers").at(i));
  }

  void prepare(std::uint32_t seed) override {
    data_.reseed(seed);
    for (ThinWorker& worker : workers_) worker.prepare();
  }
  void initiate(unsigned thread, std::uint64_t iterations, Sampler& sampler) override {
    const auto gpu = use_gpu(spec_);
    workers_[thread].initiate(iterations, sampler);
  }
  void respond(unsigned thread, std::uint64_t iterations) override {
    const auto gpu = use_gpu(spec_);
    ThinWorker& worker = workers_[thread];
    worker.respond(iterations);
    worker.spin_until([this] { return self_.control->ready(); }, worker.as_responder());
  }
  void verify(std::uint64_t iterations) override {
    for (const ThinWorker& worker : workers_) worker.verify(iterations);
  }

  void await_control() override {
    progress_all_until([this] { return self_.control->ready(); });
  }

  UsedRoute route() const override {
    std::set<std::string> devices;
    for (const ucp::Lane& lane : workers_.front().endpoint().lanes()) {
      if (lane.carries_data()) devices.insert(lane.device);
    }
    return {join(workers_.front().endpoint().transports(), "+"),
            "ucp",
            {devices.begin(), devices.end()}};
  }

  void flush() override {
    for (const ThinWorker& worker : workers_) finish(worker.endpoint().flush()).wait();
    if (spec_.one_sided && self_.role == Role::client) require_one_sided();
  }
  // The other side may close first, which is no failure.
  void close() override {
    for (const ThinWorker& worker : workers_) finish(worker.endpoint().close());
  }

 private:
  Json segments() const { return {context_.tcp_segments().tx, context_.tcp_segments().rx}; }

  /// With `-o`, ucx_perftest waits for ever where the responder's CPU has to move the bytes.
  void require_one_sided() const {
    const auto one_sided = [](const ucp::Lane& lane) {
      return lane.messages && lane.transport != "tcp" && !lane.transport.starts_with("ud_");
    };
    if (std::ranges::any_of(workers_.front().endpoint().lanes(), one_sided)) return;
    throw make_error(errc::unsupported,
                     "-o: over {}, nothing moves unless the responder progresses",
                     route().transport);
  }

  void progress_all_until(const std::function<bool()>& done) {
    workers_.front().spin_until([&] {
      for (const ThinWorker& worker : workers_) worker.progress();
      return done();
    });
  }

  ucp::Request<> finish(ucp::Request<> request) {
    progress_all_until([&] { return request.done(); });
    return request;
  }

  const Spec& spec_;
  const Participant& self_;
  const std::optional<device::UseDevice> gpu_;
  Workload data_;
  ucp::Context context_;
  std::deque<ThinWorker> workers_;
};

}  // namespace

std::unique_ptr<Runner> make_thin_runner(const Spec& spec, const Participant& self) {
  return std::make_unique<ThinRunner>(spec, self);
}

}  // namespace farpoint::tools::perf
