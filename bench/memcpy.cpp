#include <atomic>
#include <cstring>

#include "contenders.hpp"

namespace farpoint::tools {
namespace {

class Memcpy final : public ForkedContender {
 public:
  explicit Memcpy(const Workload& workload)
      : ForkedContender(workload), shared_(workload.extent, Pages::Sharing::with_children) {
    start_peer([this](const Channel& parent) { serve(parent, "", shared_.bytes(), [](auto) {}); });
  }

  void connect() override { channel().receive(); }

  Duration run(Operation operation, std::uint64_t iterations) override {
    const bool get = operation == Operation::get;
    const std::byte* const from = (get ? shared_.bytes() : local()).data();
    std::byte* const to = (get ? local() : shared_.bytes()).data();
    const std::span sources(workload().offsets(get ? Side::remote : Side::local));
    const std::span targets(workload().offsets(get ? Side::local : Side::remote));
    const std::size_t size = workload().block_size;
    return timed(iterations, [=] {
      for (std::size_t i = 0; i < sources.size(); ++i) {
        std::memcpy(to + targets[i], from + sources[i], size);
      }
      std::atomic_signal_fence(std::memory_order_seq_cst);  // Keeps every iteration's copies.
    });
  }

 private:
  Pages shared_;
};

}  // namespace

std::unique_ptr<ForkedContender> make_memcpy(const Workload& workload) {
  return std::make_unique<Memcpy>(workload);
}

}  // namespace farpoint::tools
