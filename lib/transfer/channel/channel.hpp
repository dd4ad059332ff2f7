#pragma once

#include <sys/uio.h>

#include <string>
#include <unordered_map>

#include "base/system.hpp"
#include "transfer/progress/event_loop.hpp"
#include "transfer/wire/descriptors.hpp"
#include "transfer/wire/frames.hpp"

namespace farpoint::detail {

class Channel;
class ThreadedConnection;

/// Pieces of memory that a frame's payload is sent from or received into. When receiving, a piece
/// with a null address is read and thrown away.
using Pieces = std::vector<iovec>;

inline void add_piece(Pieces& pieces, const std::byte* data, std::size_t size) {
  if (size != 0) pieces.push_back({const_cast<std::byte*>(data), size});
}

/// A socket, a pair of rings or a UCP endpoint. It carries the frames of its Channels in order.
/// Sending never blocks or refuses a frame, because each link's window and credit already bound
/// what is sent. It closes when its last Channel has. Guarded by the node's lock or,
/// behind a ThreadedConnection, by that of its progress thread.
class Connection : public Actor {
 public:
  struct Limits {
    std::size_t frame;        // The longest body of a frame.
    std::size_t window;       // How many bytes of work and replies may be unacknowledged.
    std::size_t payload = 0;  // The longest payload of a frame.
    std::size_t detach_from = SIZE_MAX;  // A block this long goes into the payload, uncopied.
    std::size_t stream_from = SIZE_MAX;  // `shortest_streamed_block`, if blocks are streamed.
  };
  /// What it runs over, for routes and statistics.
  struct Labels {
    std::string transport;
    std::string local_device{};
    std::string remote_device{};
  };

  const Limits& limits() const { return limits_; }
  const Labels& labels() const { return labels_; }
  /// Whether it stays in this host's shared memory.
  bool local() const { return labels_.transport == "shm" || labels_.transport == "self"; }
  const std::optional<Error>& failure() const { return failure_; }
  /// Whether it failed under a Channel that the peer had not closed.
  bool broke() const { return broke_; }
  /// Fails all of its Channels. A transport's callback may call this.
  void fail(const Error& error);

  /// Keeps new links off it, because it may be dead, until a frame arrives. Its Channels go on.
  void retire() { retired_ = true; }
  /// Closes it as soon as it has no Channel, even if it has never had one.
  void close_if_idle();
  bool in_use() const { return !channels_.empty(); }
  bool takes_links() const { return !retired_ && !closing_ && !failure_; }

  /// Whether a new frame would leave at once. The Channels' owners are run when that becomes true.
  virtual bool writable() const { return true; }
  /// How long ago the peer's host last sent anything, if that can be told within a frame.
  virtual Duration silence() const { return Duration::max(); }
  /// Whether the peer's host is known to have received all that was sent.
  virtual bool all_received() const { return false; }
  /// Hints that the program has been given something that it may answer at once.
  virtual void expect_answer() {}
  /// Whether the acknowledgement of the frame that has just arrived should let that answer go
  /// first.
  virtual bool answer_goes_first() const { return false; }
  /// Throws away what is still to arrive of the payload for `bytes`.
  virtual void stop_receiving_into(Bytes /*bytes*/) {}
  /// Copies the payloads that wait to be sent, so that their memory is not read after this call.
  virtual void copy_payloads() {}
  /// Keeps this alive until the frame that is being built has left. A connection that takes
  /// payloads must implement it.
  virtual void keep_until_sent(std::shared_ptr<void> /*owner*/) {}  // NOLINT(*-value-param)
  // An owner passes its shared memory to each initiator on its host.
  virtual void share_memory() {}
  virtual Fd take_shared_memory() { return {}; }

  /// Who is at the other end. It is not set for a UCP endpoint.
  NodeInfo peer;
  /// Called for a `hello` or `join`, to which no Channel belongs yet.
  std::function<void(Connection&, const Frame&)> on_new_lane;
  std::function<void(Connection&)> on_closed;

 protected:
  /// A program that answers within this time is worth holding an acknowledgement for.
  static constexpr Duration prompt_answer = std::chrono::microseconds(50);

  Connection(EventLoop& loop, Limits limits, Labels labels)
      : loop_(loop), limits_(limits), labels_(std::move(labels)) {}

  /// Returns room for a body of up to `capacity` bytes, which `transmit` sends. A second call
  /// before that gives up the first one's room.
  virtual std::byte* reserve(std::size_t capacity) = 0;
  virtual void transmit(const FrameHeader& header, std::size_t size, const Pieces& payload) = 0;
  virtual void opened(std::uint64_t /*lane*/) {}
  /// The lane has closed, so its payloads must not be read or written any more.
  virtual void release(std::uint64_t /*lane*/) {}
  /// Whether that has happened. If not, `wake_closer` is called once it has.
  virtual bool released() const { return true; }
  /// Closes the transport. It is called once, from `run`, when no Channel is left.
  virtual void shut_down() {}
  /// Gives the answer that `locate_payload` could not.
  virtual void payload_located(Pieces /*pieces*/) {}  // NOLINT(*-value-param)

  void run() override;
  void on_timer(Deadline /*now*/) override { close_if_idle(); }
  /// Asks the frame's Channel where its payload goes. On a progress thread it returns false, and
  /// nothing more may be delivered until `payload_located` is called.
  bool locate_payload(const Frame& frame, Pieces& pieces);
  void deliver(const Frame& frame);
  void wake_owners();
  bool retired() const { return retired_; }
  /// Runs the owner of the last Channel that has closed.
  void wake_closer();

 private:
  friend Channel;
  friend ThreadedConnection;
  /// Takes the place of the Channels on a progress thread.
  struct Forward {
    std::function<void(const Frame&)> locate;
    std::function<void(const Frame&)> deliver;
    std::function<void(const Error&)> failed;
    std::function<void()> released;
  };
  struct Postponed {
    FrameHeader header;
    Control control;
    std::string text;
  };

  std::byte* begin(std::size_t capacity);
  void commit(const FrameHeader& header, std::size_t size);
  void end_frame();
  void control(const FrameHeader& header, Control control, std::string_view text);

  EventLoop& loop_;
  const Limits limits_;
  const Labels labels_;
  std::unordered_map<std::uint64_t, Channel*> channels_;
  std::unique_ptr<Forward> forward_;
  std::weak_ptr<Actor> closer_;
  Pieces payload_;  // That of the frame that is being built.
  std::vector<Postponed> postponed_;
  std::optional<Error> failure_;
  bool building_ = false;
  bool used_ = false;
  bool retired_ = false;
  bool closing_ = false;
  bool broke_ = false;
};

/// One end of a lane: the frames of a Connection that carry its id.
class Channel {
 public:
  /// `owner` is scheduled when the channel breaks, becomes writable or has closed.
  Channel(std::shared_ptr<Connection> connection, std::uint64_t id, Actor& owner);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel() { close(); }

  void set_owner(Actor& owner) { owner_ = &owner; }
  std::uint64_t id() const { return id_; }
  Connection& connection() const { return *connection_; }
  const Connection::Limits& limits() const { return connection_->limits(); }

  /// Returns room for a body of up to `capacity` bytes, which `commit` sends.
  std::byte* begin(std::size_t capacity) { return connection_->begin(capacity); }
  /// Adds to the frame's payload. `data` may be read until the frame is acknowledged or `closed`.
  void attach(Bytes data) { add_piece(connection_->payload_, data.data(), data.size()); }
  void commit(FrameType type, std::uint32_t sequence, std::size_t size) {
    connection_->commit({other_end(id_), sequence, type}, size);
  }
  /// Gives up the frame that was begun, so that the connection can go on carrying other lanes.
  void abandon_frame() { connection_->end_frame(); }
  /// Sends a control frame. If another frame is being built, this one follows it.
  void control(FrameType type, Control control = {}, std::string_view text = {});

  const std::optional<Error>& failure() const { return failure_; }
  void fail(const Error& error);
  /// Starts to close. Never call it from a transport's callback.
  void close();
  /// Whether the channel has stopped touching the memory of payloads, and so may be destroyed.
  bool closed() const { return closing_ && connection_->released(); }

  /// Called when a frame with a payload begins to arrive, to fill in where the payload goes. If it
  /// gives no pieces, the payload is thrown away.
  std::function<void(const Frame&, Pieces&)> on_payload;
  /// Called for each frame, once its payload is in place.
  std::function<void(const Frame&)> on_frame;

 private:
  friend Connection;

  const std::shared_ptr<Connection> connection_;
  const std::uint64_t id_;
  Actor* owner_;
  std::optional<Error> failure_;
  bool closing_ = false;
};

}  // namespace farpoint::detail
