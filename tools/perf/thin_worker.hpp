#pragma once

#include <deque>

#include "farpoint/ucp.hpp"
#include "measure/workload.hpp"
#include "perf/runner.hpp"

namespace farpoint::tools::perf {

/// One thread's worker, endpoint and buffers for ucx_perftest's tests, and their loops.
class ThinWorker {
 public:
  /// `data` covers the part of the buffers that carries the payload.
  ThinWorker(const ucp::Context& context, const Spec& spec, const Participant& self,
             const Workload& data);

  Json connection_info() const;
  void connect(const Json& peer);

  void prepare();
  void initiate(std::uint64_t iterations, Sampler& sampler);
  void respond(std::uint64_t iterations);
  void verify(std::uint64_t iterations) const;

  /// As the responder of `-o`, a worker waits without progressing.
  enum class Waits { progressing, idle };

  /// Waits until `done()`. Throws if the peer fails or the timeout passes.
  void spin_until(const std::function<bool()>& done, Waits waits = Waits::progressing);
  Waits as_responder() const { return spec_.one_sided ? Waits::idle : Waits::progressing; }
  unsigned progress() const { return worker_.progress(); }
  const ucp::Endpoint& endpoint() const { return endpoint_; }

 private:
  class Spin;

  template <class Pending>
  void await(Pending&& pending, Waits waits = Waits::progressing);
  /// Calls `loop(send, receive)` with the test's two operations.
  template <class Loop>
  void with_operations(Loop loop);
  template <class Post>
  void keep_window(std::deque<std::invoke_result_t<Post>>& window, Post post);
  template <class Send, class Receive>
  void flow(std::uint64_t iterations, Send send, Receive receive, Sampler* sampler);
  ucp::Request<ucp::TagInfo> receive_tagged();
  void on_active_message(ucp::ActiveMessage& message);
  bool take_stream_data(std::uint64_t wanted);
  /// Copies `bytes` to where a receive would have put them, from `offset` in the message on.
  void store(std::uint64_t offset, std::span<const std::byte> bytes) const;
  void finish_puts();
  bool receives() const;

  const Spec& spec_;
  const Participant& self_;
  const Workload& data_;
  ucp::Memory source_;
  ucp::Memory target_;
  std::vector<iovec> source_pieces_;
  std::vector<iovec> target_pieces_;
  ucp::ConstBuffer from_;
  ucp::Buffer into_;
  std::vector<std::byte> header_;
  ucp::Worker worker_;
  ucp::Endpoint endpoint_;
  ucp::RemoteKey key_;
  std::uint64_t remote_ = 0;
  std::uint64_t operand_ = 0;
  std::uint8_t sent_mark_ = 0;  // The last byte of a put, which its target polls.
  std::uint8_t awaited_mark_ = 0;
  // These count the messages that need no receive: active messages, and a stream's data.
  std::uint64_t awaited_ = 0;
  std::uint64_t last_of_burst_ = 0;
  std::uint64_t active_arrived_ = 0;
  std::uint64_t stream_bytes_ = 0;
  bool header_damaged_ = false;
};

}  // namespace farpoint::tools::perf
