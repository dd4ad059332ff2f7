#pragma once

#include <unordered_map>

#include "transfer/channel/channel.hpp"
#include "transfer/context/meters.hpp"
#include "transfer/target/exports.hpp"
#include "transfer/target/inbox.hpp"
#include "transfer/wire/handshake.hpp"

namespace farpoint::detail {

/// The owner's side of a link: it checks and applies what the initiator sends, and keeps the
/// segments that it has opened until it can touch them no more. Guarded by the node's lock.
class IncomingLink final : public Actor {
 public:
  enum class Medium { rings, rail };

  IncomingLink(Engine& engine, std::uint64_t epoch, Hello hello);

  std::uint64_t epoch() const { return epoch_; }
  const Hello& hello() const { return hello_; }
  bool ending() const { return ending_; }

  /// The rails are empty for the rings.
  void welcome(std::uint16_t lane, std::unique_ptr<Channel> channel, Medium medium,
               const RailInfo& local, const RailInfo& remote);
  void refuse(std::uint16_t lane, std::unique_ptr<Channel> channel, const Error& why);
  void receive(const Frame& frame);

  /// Nothing more is applied. The lanes stay open for up to `linger`, so that the initiator gets
  /// its last acknowledgements. Segments that it may have mapped are held until it has let go.
  void end(std::string why, Duration linger);
  /// Closes the rails in this call. Not from a transport's callback.
  void end_now(std::string why);
  /// At the node's end: waits for the initiator no longer.
  void abandon();
  void when_gone(std::function<void()> call) { when_gone_.push_back(std::move(call)); }

  void revoke(std::uint32_t handle);
  void tell_news();
  /// Passes on a rebuilt rail, and the segments' keys on it.
  void tell_rail(const RailInfo& rail);

  /// Asks for a long message. False if the link has ended.
  bool pull(std::shared_ptr<Receive> receive);
  void forget_pull(const Receive& receive);

 private:
  struct Lane {
    std::uint16_t id = 0;
    std::unique_ptr<Channel> channel;
    Medium medium = Medium::rail;
    std::uint32_t sequence = 0;
    bool used = false;  // Its loss may have lost frames.
    bool owes_reply = false;
    bool leaving = false;
    Traffic labels{};
    std::shared_ptr<Traffic> meter{};  // Made for the first work, so that a mere visit leaves none.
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

  // In incoming_work.cpp. They throw `incompatible_peer` at what no initiator would send.
  void work(Lane& lane, const Frame& frame);
  /// What to refuse it with, or `errc{}`.
  errc access(const Record& record, Bytes data, std::uint32_t index, FrameWriter& reply);
  Export* segment_of(std::uint32_t handle);
  errc fill(Pull& pull, const Record& record, Bytes data);
  bool lend(Lane& lane, const Frame& frame);
  void mail(const Record& record, Bytes data);

  Lane& add_lane(std::uint16_t id, std::unique_ptr<Channel> channel, Medium medium);
  void control(FrameType type, Control control, std::string_view text);
  void open(std::uint64_t id, std::uint64_t generation, std::string_view name);
  void retract(std::uint64_t id);
  void tell_stats();
  std::uint32_t new_handle();
  Control grant();
  void acknowledge();
  void check_lanes();
  void wind_down();
  void settle() override;
  void tick(Deadline now) override;

  Engine& engine_;
  Reactor& reactor_;
  const std::uint64_t epoch_;
  const Hello hello_;
  std::vector<Lane> lanes_;
  Channel* control_ = nullptr;  // The one that the initiator keeps order on.

  std::uint32_t last_handle_ = 0;
  std::unordered_map<std::uint32_t, std::shared_ptr<Export>> segments_;
  std::unordered_map<std::uint32_t, Pull> pulls_;
  Export* recent_ = nullptr;  // Spares a look-up for each block of a batch.
  std::uint32_t recent_handle_ = 0;
  std::shared_ptr<Account> account_;
  std::array<Credit, mail_kinds> credit_;

  bool ending_ = false;
  bool dismissed_ = false;
  bool abandoned_ = false;
  std::string why_;
  Deadline close_at_ = Deadline::max();
  std::vector<std::function<void()>> when_gone_;
};

}  // namespace farpoint::detail
