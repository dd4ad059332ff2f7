// ucx_perftest's tests, on the thin layer.

#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "perf/thin_station.hpp"

namespace farpoint::tools::perf {
namespace {

/// UCX wants `mlx5_0:1` where Farpoint takes `mlx5_0`.
std::string ucx_devices(const std::string& list) {
  std::set<std::string> devices;
  for (const std::string& name : split_list(list)) {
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

ucp::ContextOptions context_for(const Spec& spec, const Seat& seat) {
  const Test& test = *spec.test;
  ucp::ContextOptions options;
  // A tagged receipt ends a flow of messages.
  options.features = {.tag = test.is_message(),
                      .rma = !test.is_message(),
                      .atomic32 = test.is_atomic() && spec.size == 4,
                      .atomic64 = test.is_atomic() && spec.size == 8,
                      .stream = test.verb == Test::Verb::stream,
                      .active_messages = test.verb == Test::Verb::active,
                      .wakeup = spec.sleeps};
  options.shared = spec.threads > 1;
  const auto set = [&](const char* key, const std::string& flag, const char* variable, auto spell) {
    const std::string value = flag.empty() ? environment(variable) : flag;
    if (!value.empty()) options.overrides[key] = spell(value);
  };
  set("TLS", seat.options.transports, "FARPOINT_TRANSPORTS", lower_case);
  set("NET_DEVICES", seat.options.devices, "FARPOINT_DEVICES", ucx_devices);
  if (stays_on_loopback(seat)) options.overrides["NET_DEVICES"] = "lo";
  return options;
}

class ThinPlayer final : public Player {
 public:
  ThinPlayer(const Spec& spec, const Seat& seat)
      : seat_(seat),
        // The last byte of a ping-pong of puts is its signal.
        data_(Workload::whole(spec.size - (spec.test->name == "ucp_put_lat" ? 1 : 0))),
        context_(context_for(spec, seat)) {
    for (unsigned i = 0; i < spec.threads; ++i) stations_.emplace_back(context_, spec, seat);
  }

  Json greeting() const override {
    Json stations;
    for (const ThinStation& station : stations_) stations.push_back(station.greeting());
    return {{"stations", stations}, {"tcp_segments", segments()}};
  }

  void join(const Json& peer) override {
    if (peer.at("tcp_segments") != segments()) {
      throw Error(errc::incompatible_peer,
                  "the two sides differ in UCX_TCP_TX_SEG_SIZE or UCX_TCP_RX_SEG_SIZE, which "
                  "would crash one of them");
    }
    for (std::size_t i = 0; i < stations_.size(); ++i) stations_[i].join(peer.at("stations").at(i));
  }

  void prepare(std::uint32_t seed) override {
    data_.reseed(seed);
    for (ThinStation& station : stations_) station.prepare(data_);
  }
  void initiate(unsigned thread, std::uint64_t iterations, Sampler& sampler) override {
    stations_[thread].initiate(iterations, sampler);
  }
  void respond(unsigned thread, std::uint64_t iterations) override {
    stations_[thread].respond(iterations);
    stations_[thread].spin_until([this] { return seat_.control->ready(); });
  }
  void verify(std::uint64_t iterations) override {
    for (const ThinStation& station : stations_) station.verify(data_, iterations);
  }

  void await_word() override {
    progress_all_until([this] { return seat_.control->ready(); });
  }

  Way way() const override {
    std::set<std::string> devices;
    for (const ucp::Lane& lane : stations_.front().endpoint().lanes()) {
      if (lane.carries_data()) devices.insert(lane.device);
    }
    return {farpoint::join(stations_.front().endpoint().transports(), "+"),
            "ucp",
            {devices.begin(), devices.end()}};
  }

  void flush() override {
    for (const ThinStation& station : stations_) finish(station.endpoint().flush()).wait();
  }
  // The other side may close first, which is no failure.
  void close() override {
    for (const ThinStation& station : stations_) finish(station.endpoint().close());
  }

 private:
  Json segments() const { return {context_.tcp_segments().tx, context_.tcp_segments().rx}; }

  void progress_all_until(const std::function<bool()>& done) {
    stations_.front().spin_until([&] {
      for (const ThinStation& station : stations_) station.progress();
      return done();
    });
  }

  ucp::Request<> finish(ucp::Request<> request) {
    progress_all_until([&] { return request.done(); });
    return request;
  }

  const Seat& seat_;
  Workload data_;
  ucp::Context context_;
  std::deque<ThinStation> stations_;
};

}  // namespace

std::unique_ptr<Player> make_thin_player(const Spec& spec, const Seat& seat) {
  return std::make_unique<ThinPlayer>(spec, seat);
}

}  // namespace farpoint::tools::perf
