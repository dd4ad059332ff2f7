#pragma once

#include <unordered_map>

#include "transfer/target/exports.hpp"
#include "transfer/target/inbox.hpp"

namespace farpoint::detail {

/// What a node's incoming links share.
struct Target {
  NodeContext& node;
  std::function<Stats()> stats{};
  /// Called when a link has broken without its initiator hanging up.
  std::function<void(const Hello&)> on_broken{};
  std::int64_t budget = inbox_budget;
  Inbox inbox{node.loop};
  Exports exports{node};
};

/// The target's side of a link. It checks and applies what the initiator sends, and holds each
/// opened segment until the initiator can no longer access it. Guarded by the node's lock.
class IncomingLink final : public Actor, public Importer, public MessageSource {
 public:
  enum class Medium { rings, rail };

  IncomingLink(Target& target, std::uint64_t epoch, Hello hello);

  std::uint64_t epoch() const { return epoch_; }
  const Hello& hello() const override { return hello_; }
  bool ending() const { return ending_; }

  /// `local` and `remote` are empty for a lane in shared memory.
  void welcome(std::uint16_t lane, std::unique_ptr<Channel> channel, Medium medium,
               const RailInfo& local, const RailInfo& remote);
  void refuse(std::uint16_t lane, std::unique_ptr<Channel> channel, const Error& why);
  void receive(const Frame& frame);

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
    std::uint16_t id = 0;
    std::unique_ptr<Channel> channel;
    Medium medium = Medium::rail;
    std::uint32_t sequence = 0;
    bool used = false;  // If it fails now, frames may be lost, so the link fails too.
    bool owes_reply = false;
    bool leaving = false;
    Traffic labels{};
    std::shared_ptr<Traffic> meter{};  // Made by the first work frame, so idle links have none.
  };
  struct Pull {
    std::shared_ptr<Receive> receive;
    std::uint64_t arrived = 0;
    Deadline progressed;
  };
  struct Credit {
    std::int64_t received = 0;
    std::int64_t granted = 0;
    std::string parts;
  };

  // These are in incoming_work.cpp, and throw `incompatible_peer` at a malformed frame.
  void work(Lane& lane, const Frame& frame);
  /// Applies a put, get or atomic. Returns why it is refused, or `errc{}`.
  errc access(const Record& record, Bytes data, std::uint32_t index, FrameWriter& reply);
  Export* segment_of(std::uint32_t handle);
  errc fill(Pull& pull, const Record& record, Bytes data);
  bool reply_zero_copy(Lane& lane, const Frame& frame);
  void deliver(const Record& record, Bytes data);

  Lane& add_lane(std::uint16_t id, std::unique_ptr<Channel> channel, Medium medium);
  void control(FrameType type, Control control, std::string_view text);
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
  const std::uint64_t epoch_;
  const Hello hello_;
  std::vector<Lane> lanes_;
  Channel* control_ = nullptr;  // The lane that the initiator uses for ordered frames.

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
