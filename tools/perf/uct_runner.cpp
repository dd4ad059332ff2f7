// ucx_perftest's tests of UCT, the transport layer below UCP.

#include <thread>

#include "base/format.hpp"
#include "device/driver.hpp"
#include "perf/uct_checks.hpp"
#include "perf/uct_worker.hpp"

namespace farpoint::tools::perf {
namespace {

class UctRunner final : public Runner {
 public:
  UctRunner(const Spec& spec, const Participant& self)
      : spec_(spec), control_(self.control), options_(choose_interface(spec, self)) {
    if (spec.uses_cuda()) gpu_.emplace(0);
    worker_.emplace(spec, self, options_);
  }

  Json connection_info() const override {
    const uct::Address& address = worker_->endpoint().address();
    const UctBuffers& buffers = worker_->buffers();
    return {{"settings", settings()},
            {"device", address.device},
            {"interface", address.interface},
            {"endpoint", address.endpoint},
            {"key", spec_.test->is_message() ? Bytes() : buffers.remote_key()},
            {"address", reinterpret_cast<std::uintptr_t>(buffers.remote().data())}};
  }

  void connect(const Json& peer) override {
    if (const std::string theirs = peer.at("settings"); theirs != settings()) {
      throw make_error(
          errc::incompatible_peer,
          "one side has {} and the other {}, which could crash either; make them equal", settings(),
          theirs);
    }
    const auto bytes = [&](const char* name) { return peer.at(name).get<Bytes>(); };
    worker_->endpoint().connect({bytes("device"), bytes("interface"), bytes("endpoint")});
    if (!spec_.test->is_message()) worker_->endpoint().target(peer.at("address"), bytes("key"));
  }

  void prepare(std::uint32_t seed) override { worker_->prepare(seed); }
  void initiate(unsigned /*thread*/, std::uint64_t iterations, Sampler& sampler) override {
    with_peer([&] { worker_->run(iterations, &sampler); });
  }
  void respond(unsigned /*thread*/, std::uint64_t iterations) override {
    with_peer([&] {
      worker_->run(iterations, nullptr);
      worker_->await_control(spec_.one_sided ? Progress::off : Progress::on);
    });
  }
  void verify(std::uint64_t iterations) override { worker_->verify(iterations); }

  void await_control() override {
    with_peer([this] { worker_->await_control(between_bursts_); });
  }
  UsedRoute route() const override { return {options_.transport, "uct", {options_.device}}; }
  void flush() override {
    with_peer([this] { worker_->flush(); });
  }
  // UCT has no orderly close. A progress would report the peer's going as a failure.
  void close() override { between_bursts_ = Progress::off; }

 private:
  using Bytes = std::vector<std::byte>;
  using Progress = UctWorker::Progress;

  /// A peer that fails closes its interface before it sends its reason. So if the transport loses
  /// the peer, this waits a moment for that message, which the session reports instead.
  void with_peer(const std::function<void()>& body) const try {
    body();
  } catch (const Error& error) {
    if (error.code() != errc::peer_lost || control_ == nullptr) throw;
    const Deadline end = deadline_after(std::chrono::seconds(2));
    while (!control_->ready() && Clock::now() < end)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    throw;
  }

  std::string settings() const {
    const std::string wire = worker_->interface().wire_settings();
    return fmt::format("-x {}{}{}", options_.transport, wire.empty() ? "" : " with ", wire);
  }

  const Spec& spec_;
  const Control* const control_;
  const uct::InterfaceOptions options_;
  std::optional<device::UseDevice> gpu_;
  std::optional<UctWorker> worker_;
  Progress between_bursts_ = Progress::on;
};

}  // namespace

std::unique_ptr<Runner> make_uct_runner(const Spec& spec, const Participant& self) {
  return std::make_unique<UctRunner>(spec, self);
}

}  // namespace farpoint::tools::perf
