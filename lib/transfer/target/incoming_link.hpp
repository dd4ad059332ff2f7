#pragma once

#include <list>
#include <unordered_map>

#include "transfer/channel/frame_writer.hpp"
#include "transfer/target/exports.hpp"
#include "transfer/target/inbox.hpp"

namespace farpoint::detail {

/// What a node's incoming links share.
struct Target {
  NodeContext& node;
  std::function<Stats()> stats{};
  std::int64_t budget = inbox_budget;
  Inbox inbox{node.loop};
  Exports exports{node};
};

/// The target's side of a link. It checks and applies what the initiator sends, and holds each
/// opened segment until the initiator can no longer access it. Guarded by the node's lock.
class IncomingLink final : public Actor, public Importer, public MessageSource {
 public:
  /// `hello` has the fields of the frame that asked for the link on `channel`.
  IncomingLink(Target& target, const Channel& channel, Control hello);

  /// The id of its first lane.
  std::uint64_t id() const { return id_; }
  const Peer& peer() const override { return peer_; }
  std::uint64_t ticket() const { return hello_.id; }
  std::uint64_t serial() const { return hello_.value; }
  bool ending() const { return ending_; }

  /// Starts the link on its first lane. `rail` is the family that the initiator asks for, if any.
  void welcome(std::unique_ptr<Channel> channel, std::string_view rail);
  /// Adds a lane. `remote_device` is the initiator's NIC.
  void join(std::unique_ptr<Channel> channel, const std::string& remote_device);
  /// Gives a frame to the first lane, as if it had arrived there.
  void receive(const Frame& frame) { receive(lanes_.front(), frame); }

  /// Pings the initiator. `answered` is called if it answers, and so after all that it had sent.
  void call_roll(std::function<void()> answered);

  void end(std::string why, Duration linger) override;
  /// Ends the link and closes its rails in this call. Never call it from a transport's callback.
  void end_now(std::string why);
  /// Ends the link without waiting for the initiator to leave its mappings, because the node ends.
  void abandon();
  void when_gone(std::function<void()> call) { when_gone_.push_back(std::move(call)); }

  void revoke(std::uint32_t handle) override;
  void tell_published() override;
  /// Sends the initiator a rebuilt rail's address, and the opened segments' new keys.
  void tell_rail(const RailInfo& rail);

  bool pull(std::shared_ptr<Receive> receive) override;
  void forget_pull(const Receive& receive) override;

 private:
  struct Lane {
    std::unique_ptr<Channel> channel;
    std::uint32_t sequence = 0;
    bool used = false;  // It has carried work.
    bool owes_reply = false;
    bool leaving = false;
    Traffic labels{};
    std::shared_ptr<Traffic> meter{};  // Made by the first work frame, so idle links have none.
  };
  struct Pull {
    std::shared_ptr<Receive> receive;
    std::span<std::byte> room;
    std::uint64_t arrived = 0;
    Deadline progressed;
  };
  struct Credit {
    std::int64_t received = 0;
    std::int64_t granted = 0;
    std::string parts;
  };

  // These are in incoming_work.cpp, and throw `incompatible_peer` at a malformed frame.
  void locate_payload(const Frame& frame, Pieces& pieces);
  void work(Lane& lane, const Frame& frame);
  /// Applies a put, get or atomic. Returns why it is refused, or `errc{}`.
  errc access(const Record& record, Bytes data, std::uint32_t index, FrameWriter& reply);
  Export* segment_of(std::uint32_t handle);
  errc fill(Pull& pull, const Record& record, Bytes data);
  void deliver(const Record& record, Bytes data, bool vouched);

  Lane& add_lane(std::unique_ptr<Channel> channel, const std::string& remote_device);
  void receive(Lane& lane, const Frame& frame);
  void control(Lane& lane, FrameType type, Control control, std::string_view text);
  std::shared_ptr<Receive> take_pull(std::uint32_t handle);
  void open(std::uint64_t id, std::uint64_t generation, std::string_view name);
  void retract(std::uint64_t id);
  void tell_stats();
  std::uint32_t new_handle();
  Control raise_credit();
  std::int64_t credit_limit(MessageClass kind) const;
  void acknowledge();
  void check_lanes();
  void tear_down();
  void run() override;
  void on_timer(Deadline now) override;

  Target& target_;
  EventLoop& loop_;
  const std::uint64_t id_;
  const Peer peer_;
  const Control hello_;
  std::list<Lane> lanes_;
  Channel* control_ = nullptr;  // The first lane.
  std::vector<std::function<void()>> roll_calls_;

  std::uint32_t last_handle_ = 0;
  std::unordered_map<std::uint32_t, std::shared_ptr<Export>> segments_;
  std::unordered_map<std::uint32_t, Pull> pulls_;
  Export* recent_ = nullptr;  // Saves a look-up for each block of a batch.
  std::uint32_t recent_handle_ = 0;
  std::shared_ptr<SenderUsage> usage_;
  std::array<Credit, message_classes> credit_;

  bool ending_ = false;
  bool dismissed_ = false;
  bool abandoned_ = false;
  std::string why_;
  Deadline close_at_ = Deadline::max();
  std::vector<std::function<void()>> when_gone_;
};

}  // namespace farpoint::detail
