#pragma once

#include "transfer/channel/channel.hpp"
#include "transfer/progress/progress_thread.hpp"

namespace farpoint::detail {

/// The node's end of a socket or UCP endpoint that a progress thread serves. Frames pass between
/// the two as tasks, and payloads stay where they are. Only the calls that promise that memory is
/// let go wait for the thread. Guarded by the node's lock.
class ThreadedConnection final : public Connection {
 public:
  /// Call it with the thread's lock held since `inner` was made on the thread's reactor. `link` is
  /// what it adds to the thread's `links` while it lives.
  static std::shared_ptr<Connection> make(ProgressThread& thread, std::shared_ptr<Connection> inner,
                                          std::uint64_t link = 0);

  ThreadedConnection(ProgressThread& thread, std::shared_ptr<Connection> inner, std::uint64_t link);
  ~ThreadedConnection() override;

  Duration silence() const override;
  void stop_receiving_into(Bytes bytes) override;
  void copy_payloads() override;
  void keep_until_sent(std::shared_ptr<void> owner) override { kept_.push_back(std::move(owner)); }

 private:
  std::byte* reserve(std::size_t capacity) override;
  void transmit(const FrameHeader& header, std::size_t size, const Pieces& payload) override;
  void opened(std::uint64_t lane) override;
  void release(std::uint64_t lane) override;
  bool released() const override { return released_; }
  void shut_down() override;

  void locate(const Frame& frame);
  void check_released();

  ProgressThread& thread_;
  // It is guarded by the thread's lock. The last task that is posted for it destroys it, so the
  // others need not own it.
  std::shared_ptr<Connection> inner_;
  std::multiset<std::uint64_t>::iterator link_;
  std::vector<std::byte> body_;  // This and `kept_` belong to the frame that is being built.
  std::vector<std::shared_ptr<void>> kept_;
  Pieces arriving_;  // Where the thread may be writing a payload.
  bool released_ = true;
};

}  // namespace farpoint::detail
