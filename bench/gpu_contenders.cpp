#include "gpu_contenders.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "device/driver.hpp"
#include "device/sharing.hpp"
#include "device/stream.hpp"
#include "measure/initiator.hpp"

namespace farpoint::tools {
namespace {

enum OwnerCommand : char { load_blocks, clear_blocks, check_blocks, count_calls, share_memory };

NodeOptions gpu_node_options(const std::string& name, const std::string& transport) {
  return {.name = name,
          .rendezvous = "none",
          .transports = transport,
          .devices = "lo",
          .path = Path::automatic};
}

/// The handle comes last, because it may hold any byte.
std::string ipc_text(std::span<const std::byte> memory) {
  const std::optional<device::IpcKey> key = device::share(memory);
  return key ? fmt::format("{} {} {}", key->offset, key->bus_id, key->handle) : "";
}

device::IpcKey ipc_key(const std::string& text) {
  if (text.empty()) throw Error(errc::unsupported, "CUDA IPC cannot share the owner's memory");
  const std::vector<std::string> words = split(text, ' ');
  return {text.substr(words[0].size() + words[1].size() + 2), std::stoull(words[0]), words[1]};
}

void own_gpu_segment(const Channel& parent, const std::string& transport,
                     std::span<const Workload> workloads) {
  parent.receive();  // The parent first looks whether there is a GPU.
  const Node node(gpu_node_options("owner", transport));
  const Segment segment = node.allocate("blocks", gpu_extent, {.location = "cuda:0"});
  parent.send(node.card());
  for (;;) {
    const std::string message = parent.receive();
    const Workload& workload = workloads[static_cast<std::size_t>(message.at(1))];
    std::string answer;
    if (message[0] == load_blocks) workload.load(Side::remote, segment.bytes());
    if (message[0] == clear_blocks) Workload::clear(Side::remote, segment.bytes());
    if (message[0] == check_blocks) workload.check(Side::remote, segment.bytes());
    if (message[0] == count_calls) answer = std::to_string(device::driver_calls());
    if (message[0] == share_memory) answer = ipc_text(segment.bytes());
    parent.send(answer);
  }
}

/// The contenders of a row share the pair's memory, so each checks its bytes with a transfer of its
/// own into cleared memory.
class GpuContender : public Contender {
 public:
  GpuContender(const GpuPair& pair, const Workload& workload) : pair_(pair), workload_(workload) {}

  double take_turn(Operation operation, const Budget& budget) override {
    return mean_seconds(budget, [&](std::uint64_t count) {
      const auto start = Clock::now();
      for (std::uint64_t i = 0; i < count; ++i) transfer(operation);
      return Clock::now() - start;
    });
  }
  void prepare(Operation operation) override { pair_.prepare(workload_, operation); }
  void verify(Operation operation) override {
    pair_.verify(workload_);
    prepare(operation);
    transfer(operation);
    pair_.verify(workload_);
  }

 private:
  virtual void transfer(Operation operation) = 0;

  const GpuPair& pair_;
  const Workload& workload_;
};

class FarpointOnGpu final : public GpuContender {
 public:
  FarpointOnGpu(const GpuPair& pair, const Workload& workload, const Node& node,
                const Endpoint& endpoint, std::span<std::byte> local)
      : GpuContender(pair, workload),
        location_(fmt::format("cuda:{}", pair.local_gpu())),
        initiator_(node, endpoint, "blocks", workload, local) {}

  std::string note() const override {
    const Route route = initiator_.segment().route(location_);
    return fmt::format("{} over {}", to_string(route.path), route.transport);
  }

 private:
  void transfer(Operation operation) override {
    operation == Operation::put ? initiator_.put() : initiator_.get();
  }

  std::string location_;
  Initiator initiator_;
};

class DriverCopies final : public GpuContender {
 public:
  DriverCopies(const GpuPair& pair, const Workload& workload, std::byte* local,
               device::SharedMemory remote, GpuPair::DriverCalls calls)
      : GpuContender(pair, workload),
        remote_(std::move(remote)),
        at_once_(calls == GpuPair::DriverCalls::fewest ? workload.local.size() : 1),
        device_(pair.local_gpu()),
        stream_(pair.local_gpu()) {
    for (std::size_t i = 0; i < workload.local.size(); ++i) {
      std::byte* const here = local + workload.local[i];
      std::byte* const there = remote_.bytes.get() + workload.remote[i];
      puts_.push_back({there, here, workload.block_size});
      gets_.push_back({here, there, workload.block_size});
    }
  }

 private:
  void transfer(Operation operation) override {
    const std::span<const device::Copy> copies = operation == Operation::put ? puts_ : gets_;
    for (std::size_t i = 0; i < copies.size(); i += at_once_)
      stream_.copy(copies.subspan(i, at_once_));
    stream_.synchronize();
  }

  device::SharedMemory remote_;
  std::size_t at_once_;
  device::UseDevice device_;
  device::Stream stream_;
  std::vector<device::Copy> puts_;
  std::vector<device::Copy> gets_;
};

}  // namespace

GpuPair::GpuPair(std::string transport, std::span<const Workload> workloads)
    : transport_(std::move(transport)),
      workloads_(workloads),
      owner_([this](const Channel& parent) { own_gpu_segment(parent, transport_, workloads_); }) {}

void GpuPair::connect() {
  owner_.channel().send("");
  local_gpu_ = device::count() > 1 ? 1 : 0;
  local_ = device::allocate(local_gpu_, gpu_extent);
  node_.emplace(gpu_node_options("initiator", transport_));
  endpoint_ = node_->connect(node_->introduce(owner_.channel().receive()).name).wait();
}

std::string GpuPair::tell_owner(char command, const Workload& workload) const {
  owner_.channel().send(std::string{command, static_cast<char>(&workload - workloads_.data())});
  return owner_.channel().receive();
}

void GpuPair::prepare(const Workload& workload, Operation operation) const {
  const std::span local(local_.get(), gpu_extent);
  const bool put = operation == Operation::put;
  put ? workload.load(Side::local, local) : Workload::clear(Side::local, local);
  tell_owner(put ? clear_blocks : load_blocks, workload);
}

void GpuPair::verify(const Workload& workload) const {
  workload.check(Side::local, {local_.get(), gpu_extent});
  tell_owner(check_blocks, workload);
}

std::uint64_t GpuPair::owner_driver_calls() const {
  return std::stoull(tell_owner(count_calls, workloads_.front()));
}

std::unique_ptr<Contender> GpuPair::farpoint(const Workload& workload) const {
  return std::make_unique<FarpointOnGpu>(*this, workload, node_.value(), endpoint_,
                                         std::span(local_.get(), gpu_extent));
}

std::unique_ptr<Contender> GpuPair::driver(const Workload& workload, DriverCalls calls) const {
  return std::make_unique<DriverCopies>(
      *this, workload, local_.get(),
      device::map(ipc_key(tell_owner(share_memory, workload)), gpu_extent), calls);
}

}  // namespace farpoint::tools
