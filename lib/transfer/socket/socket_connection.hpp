#pragma once

#include "transfer/progress/reactor.hpp"
#include "transfer/socket/output_queue.hpp"

namespace farpoint::detail {

/// A connection over a TCP socket. Long blocks go between the socket and their own memory with
/// scatter and gather, and short ones are copied into the frame.
class SocketConnection final : public Connection, private EventSource {
 public:
  SocketConnection(Reactor& reactor, BufferPool& pool, std::unique_ptr<Stream> stream,
                   Labels labels);
  ~SocketConnection() override { shut_down(); }

  bool writable() const override { return !blocked_; }
  Duration silence() const override;
  bool all_received() const override;
  void expect_answer() override { delivered_at_ = reactor_.now(); }
  void keep_until_sent(std::shared_ptr<void> owner) override { output_.keep(std::move(owner)); }
  void stop_receiving_into(Bytes bytes) override;
  void copy_payloads() override { output_.copy_payloads(); }

 private:
  std::byte* reserve(std::size_t capacity) override { return output_.reserve(capacity); }
  void transmit(const FrameHeader& header, std::size_t size, const Pieces& payload) override;
  void release(std::uint64_t lane) override;
  void payload_located(Pieces pieces) override;
  void shut_down() override;
  void run() override;
  bool poll() override;
  void readable() override;

  void update_watch() { reactor_.watch_output(stream_->fd(), *this, blocked_, !locating()); }
  bool holds_acknowledgement();
  void send();
  void receive();
  /// Reads once. Returns how many bytes came, and whether the socket may have more.
  std::pair<std::size_t, bool> read();
  void parse();
  StreamHeader header_at(std::size_t offset) const;
  Frame frame_at(std::size_t offset) const;
  bool scattering() const { return next_target_ < targets_.size(); }
  bool locating() const { return location_ == Location::asked; }

  Reactor& reactor_;
  BufferPool& pool_;
  std::unique_ptr<Stream> stream_;

  OutputQueue output_;
  bool blocked_ = false;      // The socket is full.
  bool send_failed_ = false;  // What has arrived is still read, up to the socket's end.
  bool only_acknowledgements_ = true;
  bool answers_promptly_ = false;
  Deadline delivered_at_;

  // The buffer starts with the frame that is arriving. While its payload goes to `targets_`, the
  // buffer ends with its body.
  std::unique_ptr<FrameBuffer> input_;
  Pieces targets_;
  std::size_t next_target_ = 0;
  // On a progress thread, the frame at the buffer's start waits until the node has given
  // `targets_`.
  enum class Location { not_asked, asked, given } location_ = Location::not_asked;
};

}  // namespace farpoint::detail
