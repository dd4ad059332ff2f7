#pragma once

#include "perf/uct_buffers.hpp"
#include "ucp/uct/endpoint.hpp"

namespace farpoint::tools::perf {

/// One side's UCT objects, and the timed loops of the tests.
class UctWorker {
 public:
  UctWorker(const Spec& spec, const Participant& self, const uct::InterfaceOptions& options);

  const uct::Interface& interface() const { return interface_; }
  const UctBuffers& buffers() const { return buffers_; }
  uct::Endpoint& endpoint() { return endpoint_; }
  const uct::Endpoint& endpoint() const { return endpoint_; }

  void prepare(std::uint32_t seed);
  /// Runs the client's part of a burst, or the server's if `sampler` is null.
  void run(std::uint64_t iterations, Sampler* sampler);
  void verify(std::uint64_t iterations) const;
  void flush();

  enum class Progress { off, on };
  /// Waits for a control message.
  void await_control(Progress progress);

  void on_active_message(std::span<const std::byte> message) {
    // Like ucx_perftest, do not copy a message, except for the last one, which is checked.
    if (++arrived_ == last_message_) keep(message);
  }

 private:
  class Watchdog;

  void keep(std::span<const std::byte> message);

  template <class Done>
  void wait_until(Done done, Progress progress = Progress::on);
  template <class Post>
  void post(Post operation);
  template <class Post>
  void post_in_window(Post operation);

  template <class Post, class Arrived>
  void ping_pong(std::uint64_t iterations, Sampler* sampler, Post operation, Arrived arrived);
  template <class Post>
  void one_way(std::uint64_t iterations, Sampler* sampler, Post operation);
  template <class Post>
  void message_flow(std::uint64_t iterations, Sampler* sampler, Post send);

  void run_messages(std::uint64_t iterations, Sampler* sampler);
  void run_puts(std::uint64_t iterations, Sampler* sampler);
  void run_gets(std::uint64_t iterations, Sampler* sampler);
  template <class Word>
  void run_atomics(std::uint64_t iterations, Sampler* sampler, Word& fetched);

  const Spec& spec_;
  const Participant& self_;
  // UCT may write these until the interface is closed.
  uct::Completion completion_;
  std::uint32_t fetched32_ = 0;
  std::uint64_t fetched64_ = 0;
  std::uint64_t arrived_ = 0;  // The active messages of this burst.
  std::uint64_t last_message_ = 0;
  unsigned posts_ = 0;

  uct::Interface interface_;
  UctBuffers buffers_;
  uct::Endpoint endpoint_;
};

}  // namespace farpoint::tools::perf
