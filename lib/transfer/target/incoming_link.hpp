#pragma once

#include <deque>
#include <list>
#include <unordered_map>

#include "transfer/channel/frame_writer.hpp"
#include "transfer/memory/file_access.hpp"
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

/// What a record's handle stands for: one region of a segment.
struct ExportedRegion {
  const Export* segment = nullptr;
  std::byte* bytes = nullptr;
  std::uint64_t length = 0;
  bool on_device = false;
  int gpu = -1;  // The ordinal of its CUDA device, if it has one.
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
  /// Whether a GPU is still copying blocks of its frames.
  bool copying() const { return device_jobs_ != 0; }

  /// Starts the link on its first lane. `rail` is the family that the initiator asks for, if any.
  void welcome(std::unique_ptr<Channel> channel, std::string_view rail);
  /// Adds a lane. `remote_device` is the initiator's NIC.
  void join(std::unique_ptr<Channel> channel, const std::string& remote_device);
  /// Records that a lane was made without a listener, so that closing it here does not stop the
  /// initiator's RMA.
  void note_one_sided_lane() { has_one_sided_lane_ = true; }
  /// Gives a frame to the first lane, as if it had arrived there.
  void receive(const Frame& frame) { receive(lanes_.front(), frame); }

  /// Pings the initiator. `answered` is called if it answers, and so after all that it had sent.
  void call_roll(std::function<void()> answered);

  void end(std::string why, Duration linger) override;
  /// Ends the link and closes its rails in this call. Never call it from a transport's callback.
  void end_now(std::string why);
  /// Ends the link without waiting for the initiator to leave its mappings, because the node ends.
  void abandon();
  /// Whether the initiator can reach some segment without this node, through a mapping.
  bool may_have_mapped() const;
  void when_gone(std::function<void()> call) { when_gone_.push_back(std::move(call)); }

  void revoke(std::uint32_t handle) override;
  void revoke_grant(std::uint64_t id, std::uint32_t handle) override;
  void stop_carrying(const GrantState& grant, const Export& segment) override;
  void tell_published(std::uint64_t id) override;
  /// Sends a frame to a Service of the initiator, on the lane that those use.
  void answer_service(Control services, Bytes body);
  /// Sends the initiator a rebuilt rail's address, and the opened segments' new keys.
  void tell_rail(const RailInfo& rail);

  bool pull(std::shared_ptr<Receive> receive) override;
  void forget_pull(std::uint64_t message_id) override;

 private:
  /// The grant of one work frame, and its blocks that do not go straight to or from their segment.
  struct Staged {
    struct DeviceBlock {
      std::uint32_t index;  // That of its record.
      std::size_t offset;   // In `buffer`.
    };
    /// Returns the block's place in `buffer`, or null.
    std::byte* device_block(std::uint32_t index) const {
      const auto found = std::ranges::lower_bound(device_blocks, index, {}, &DeviceBlock::index);
      if (found == device_blocks.end() || found->index != index) return nullptr;
      return buffer->data() + found->offset;
    }

    /// Returns why an access of the frame is refused, or `errc{}`.
    errc check(const ExportedRegion* region, std::uint64_t offset, std::size_t length,
               Access needed) const;

    std::shared_ptr<GrantState> grant{};
    errc grant_refusal{};  // Set if the frame names a grant that is not there.
    // The payload for exposed files, by the index of each record. A socket that read into a file
    // would fail as a whole if a page did.
    std::map<std::uint32_t, std::vector<std::byte>> file_blocks{};
    std::vector<DeviceBlock> device_blocks{};
    std::shared_ptr<StagingBuffer> buffer{};
    std::size_t size = 0;  // How much of it they take.
    bool failed = false;   // The GPU could not copy them.
  };
  /// A work frame that has arrived, and waits for a GPU or for earlier frames that do.
  struct Deferred {
    FrameHeader header;
    std::vector<std::byte> body;
    std::size_t payload = 0;
    Staged staged;
    std::size_t cost = 0;
    unsigned jobs = 0;
  };
  struct Lane {
    std::unique_ptr<Channel> channel;
    std::uint32_t sequence = 0;  // That of the last frame that has been applied.
    bool used = false;           // It has carried work.
    bool owes_reply = false;
    bool leaving = false;
    Traffic labels{};
    std::shared_ptr<Traffic> meter{};  // Made by the first work frame, so idle links have none.
    Staged arriving{};
    std::deque<std::shared_ptr<Deferred>> deferred{};
    std::size_t deferred_cost = 0;
  };
  struct Opened {
    std::shared_ptr<Export> segment;
    std::uint64_t opens = 0;  // How many `opened` frames the initiator has not given back.
  };

  struct Pull {
    std::shared_ptr<Receive> receive;
    std::span<std::byte> room;
    std::uint64_t message_id = 0;
    std::uint64_t arrived = 0;
    Deadline began;
  };
  struct Credit {
    std::int64_t received = 0;
    std::int64_t granted = 0;
    std::string parts;
  };

  // These are in incoming_work.cpp, and throw `incompatible_peer` at a malformed frame.
  void locate_payload(Lane& lane, const Frame& frame, Pieces& pieces);
  void work(Lane& lane, const Frame& frame, const Staged& staged);
  /// Applies a put, get or atomic. Returns why it is refused, or `errc{}`.
  errc access(const Record& record, Bytes data, std::uint32_t index, FrameWriter& reply,
              FileAccess& files, const Staged& staged);
  /// The result is null or valid until the next call.
  const ExportedRegion* region_of(std::uint32_t handle);
  errc fill(Pull& pull, const Record& record, Bytes data);
  void deliver(const Record& record, Bytes data, bool vouched);

  // These are in incoming_device.cpp.
  void stage_device_blocks(const Frame& frame, Staged& staged);
  /// Keeps a work frame for later, and returns true, unless it can be applied now.
  bool defer(Lane& lane, const Frame& frame);
  void apply_deferred(Lane& lane);

  // These are in incoming_grants.cpp.
  void look_up_grant(std::uint64_t id, Staged& staged);
  void claim(std::uint64_t id, std::uint64_t value);
  void release_grant(std::uint64_t id, std::uint32_t handle);

  void end_for(const Error& error);
  Lane& add_lane(std::unique_ptr<Channel> channel, const std::string& remote_device);
  void receive(Lane& lane, const Frame& frame);
  void control(Lane& lane, FrameType type, Control control, std::string_view text);
  std::shared_ptr<Receive> take_pull(std::uint32_t handle);
  void open(std::uint64_t id, std::uint64_t generation, std::string_view name);
  void retract(std::uint64_t id);
  void expire_pulls();
  void release_segment(std::uint32_t handle, std::uint64_t opens);
  /// Sends a control frame whose text may have any length.
  void tell(FrameType type, Control control, std::string_view text);
  /// Returns the first of `count` handles in a row.
  std::uint32_t new_handles(std::uint32_t count);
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
  std::uint64_t service_lane_ = 0;
  std::vector<std::function<void()>> roll_calls_;

  std::uint32_t last_handle_ = 0;
  std::map<std::uint32_t, Opened> segments_;  // By the handle of the first region.
  std::map<std::pair<std::uint64_t, std::uint32_t>, std::shared_ptr<GrantState>> claims_;
  std::map<std::uint32_t, Pull> pulls_;  // By handle, and so the oldest first.
  std::unordered_map<std::uint64_t, std::uint32_t> pull_handles_;  // By message.
  Deadline pulled_;  // When a pull last got bytes. The others wait their turn behind it.
  TurnBudget budget_{loop_, *this};
  ExportedRegion recent_;  // Saves a look-up for each block of a batch.
  std::uint32_t recent_handle_ = 0;
  std::shared_ptr<SenderUsage> usage_;
  std::array<Credit, message_classes> credit_;

  bool has_gpu_segments_ = false;
  unsigned device_jobs_ = 0;

  bool has_one_sided_lane_ = false;
  bool ending_ = false;
  bool dismissed_ = false;
  bool abandoned_ = false;
  std::string why_;
  Deadline close_at_ = Deadline::max();
  std::vector<std::function<void()>> when_gone_;
};

}  // namespace farpoint::detail
