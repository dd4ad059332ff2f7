#pragma once

#include <deque>

#include "farpoint/ucp.hpp"
#include "measure/workload.hpp"
#include "perf/runner.hpp"

namespace farpoint::tools::perf {

/// One thread's worker, endpoint and buffers for ucx_perftest's tests, and their loops.
class ThinWorker {
 public:
  ThinWorker(const ucp::Context& context, const Spec& spec, const Participant& self);

  Json connection_info() const;
  void connect(const Json& peer);

  /// `data` covers the part of a buffer that carries the payload.
  void prepare(const Workload& data);
  void initiate(std::uint64_t iterations, Sampler& sampler);
  void respond(std::uint64_t iterations);
  void verify(const Workload& data, std::uint64_t iterations) const;

  /// Progresses until `done()`. Throws if the peer dies or the timeout passes.
  void spin_until(const std::function<bool()>& done);
  unsigned progress() const { return worker_.progress(); }
  const ucp::Endpoint& endpoint() const { return endpoint_; }

 private:
  class Spin;

  template <class Pending>
  void await(Pending&& pending);
  /// Calls `loop(send, receive)` with the test's two operations.
  template <class Loop>
  void with_operations(Loop loop);
  template <class Post>
  void keep_window(std::deque<std::invoke_result_t<Post>>& window, Post post);
  template <class Send, class Receive>
  void flow(std::uint64_t iterations, Send send, Receive receive, Sampler* sampler);
  void on_active_message(ucp::ActiveMessage& message);
  bool receives() const;

  const Spec& spec_;
  const Participant& self_;
  ucp::Memory source_;
  ucp::Memory target_;
  std::vector<iovec> source_pieces_;
  std::vector<iovec> target_pieces_;
  ucp::ConstBuffer from_;
  ucp::Buffer into_;
  ucp::Worker worker_;
  ucp::Endpoint endpoint_;
  ucp::RemoteKey key_;
  std::uint64_t remote_ = 0;
  std::uint64_t operand_ = 0;
  std::uint8_t sent_mark_ = 0;  // The last byte of a put, which its target polls.
  std::uint8_t awaited_mark_ = 0;
  std::uint64_t active_arrived_ = 0;
  std::uint64_t active_awaited_ = 0;
  std::uint64_t active_last_ = 0;
};

}  // namespace farpoint::tools::perf
