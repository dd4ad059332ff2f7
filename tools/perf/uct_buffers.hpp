#pragma once

#include "measure/workload.hpp"
#include "perf/runner.hpp"
#include "ucp/uct/memory.hpp"

namespace farpoint::tools::perf {

/// One side's memory in a UCT test, and what it must hold before and after a burst.
class UctBuffers {
 public:
  UctBuffers(const Spec& spec, Role role, const uct::Interface& interface);

  /// What this side sends from or gets into, for the layouts that take one range.
  std::span<std::byte> local() const { return local_.bytes.first(spec_.size); }
  /// The same as pieces. They leave out the header of a zero-copy active message.
  const uct::Pieces& pieces() const { return pieces_; }
  std::byte& last_local_byte() const;

  /// What the peer's operations go to.
  std::span<std::byte> remote() const { return remote_.bytes.first(spec_.size); }
  std::vector<std::byte> remote_key() const { return remote_.memory->pack(); }

  /// What `swap` and `cswap` write.
  std::uint64_t operand() const;

  void prepare(std::uint32_t seed);
  /// `fetched` is what an atomic has returned last.
  void verify(std::uint64_t iterations, std::uint64_t fetched) const;

 private:
  struct Buffer {
    Buffer(const Spec& spec, const uct::Interface& interface, ucp::MemoryType type,
           std::size_t size);

    std::shared_ptr<std::byte> on_gpu;
    std::optional<uct::Memory> memory;
    std::span<std::byte> bytes;
  };

  void check_atomics(std::uint64_t iterations, std::uint64_t fetched) const;

  const Spec& spec_;
  const bool initiates_;
  const bool is_target_;
  Workload data_;
  const Buffer local_;
  const Buffer remote_;
  const uct::Pieces pieces_;
};

}  // namespace farpoint::tools::perf
