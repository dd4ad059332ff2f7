#pragma once

#include <functional>
#include <set>

#include "farpoint/topology/gid.hpp"
#include "farpoint/ucp/endpoint.hpp"
#include "transfer/channel/channel.hpp"
#include "transfer/memory/region.hpp"
#include "transfer/progress/reactor.hpp"
#include "transfer/rail/rail_plan.hpp"
#include "transfer/wire/descriptors.hpp"

namespace farpoint::detail {

class RailChannel;

/// How many descriptors must be free, with a margin, before UCX is asked to open a rail.
inline constexpr unsigned descriptors_per_rail = 16;

/// One UCP context and worker, on one device and one transport family. It is built without the
/// node's lock, and used and destroyed under it once attached.
class Rail final : private EventSource {
 public:
  /// Delivers a frame, and returns false if its link is not known.
  using Receiver = std::function<bool(Rail&, const Frame&)>;

  /// `gid` is the GID that Farpoint chose, and `pinned` is the GID index that the user set.
  Rail(RailPlan plan, std::uint32_t id, std::uint32_t generation, std::optional<Gid> gid,
       std::optional<int> pinned);
  Rail(const Rail&) = delete;
  Rail& operator=(const Rail&) = delete;
  ~Rail();

  void attach(Reactor& reactor, Receiver receiver);

  const RailPlan& plan() const { return plan_; }
  const RailInfo& info() const { return info_; }
  const std::optional<Gid>& gid() const { return gid_; }
  const Domain& domain() const { return domain_; }

  /// Fails its channels, and accepts no new ones.
  void shut_down(const Error& why);
  bool down() const { return down_; }
  /// Whether a frame has ever arrived on it, which shows that its GID works.
  bool proven() const { return proven_; }

 private:
  friend RailChannel;

  /// A frame that UCX may still be reading.
  struct SendBuffer : ucp::Completion {
    RailChannel* channel = nullptr;
    std::size_t capacity = 0;
    FrameHeader header;
    std::array<Record, max_zero_copy_records> records;
    std::array<iovec, 2 * max_zero_copy_records> pieces{};
    std::unique_ptr<std::byte[]> body;  // NOLINT(*-avoid-c-arrays): left uninitialised
  };

  /// Whether UCX is kept from pairing a lane's two endpoints into one connection, so that closing
  /// one does not affect the other. On a NIC that would double the queue pairs.
  bool unpaired_endpoints() const { return !plan_.interface.empty() && plan_.port == 0; }
  std::unique_ptr<SendBuffer> take_buffer(std::size_t capacity);
  void give_back(std::unique_ptr<SendBuffer> buffer);

  bool poll() override;
  bool arm() override;
  void readable() override { next_idle_poll_ = {}; }

  RailPlan plan_;
  std::optional<Gid> gid_;
  RailInfo info_;
  Channel::Limits limits_;
  Reactor* reactor_ = nullptr;
  Receiver receiver_;
  std::set<RailChannel*> channels_;
  std::vector<RailChannel*> draining_;  // These count as closed once the worker is idle.
  unsigned draining_polls_ = 0;
  std::vector<std::unique_ptr<SendBuffer>> spare_frames_;
  Deadline next_idle_poll_;
  bool down_ = false;
  bool proven_ = false;
  Domain domain_;
  ucp::Worker worker_;
};

/// A lane's UCP endpoint. A frame is one eager active message.
class RailChannel final : public Channel {
 public:
  RailChannel(std::shared_ptr<Rail> rail, const RailInfo& remote);
  ~RailChannel() override { rail_->channels_.erase(this); }

  Rail& rail() const { return *rail_; }
  const ucp::Endpoint& endpoint() const { return endpoint_; }
  /// Fails the channel because UCX has reported an error on its endpoint.
  void report(std::error_code code);

  void send_zero_copy(const FrameHeader& header, std::span<const ZeroCopyRecord> records) override;
  void close() override;
  bool closed() const override { return closing_ && unfinished_ == 0; }

 private:
  friend Rail;

  struct Closer : ucp::Completion {
    RailChannel* channel = nullptr;
  };

  std::byte* reserve(std::size_t capacity) override;
  void transmit(const FrameHeader& header, std::size_t size) override;
  void send(std::unique_ptr<Rail::SendBuffer> buffer, const ucp::ConstBuffer& body);
  void finished();

  std::shared_ptr<Rail> rail_;
  ucp::Endpoint endpoint_;
  std::unique_ptr<Rail::SendBuffer> building_;
  Closer closer_;
  std::size_t unfinished_ = 0;
  bool closing_ = false;
};

}  // namespace farpoint::detail
