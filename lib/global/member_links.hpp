#pragma once

#include <condition_variable>
#include <thread>

#include "base/backoff.hpp"
#include "global/protocol.hpp"
#include "membership/presence.hpp"
#include "node/core.hpp"

namespace farpoint::global::detail {

/// A member as it was when it joined. A restarted node of the same name is not a member.
struct MemberInfo {
  std::string name;
  std::uint64_t service = 0;  // Random, and also the metadata of its segment.
  /// These two are empty for the local member.
  Endpoint ep{};
  RemoteSegment segment{};
};

/// Runs a Protocol over a node's links. When a link fails, a thread connects again, and meanwhile
/// asks the node's probes whether the member is still there. Thread-safe.
class MemberLinks final : private Network, public farpoint::detail::Service {
 public:
  /// Starts to answer the other members. `key` is the name of their segments.
  MemberLinks(Node node, std::string key, const Protocol::Settings& settings,
              std::vector<MemberInfo> infos);
  MemberLinks(const MemberLinks&) = delete;
  MemberLinks& operator=(const MemberLinks&) = delete;
  ~MemberLinks();

  /// Call this once every member answers.
  void open_sessions();

  const Protocol& protocol() const { return *protocol_; }
  Session::Context counts() const;
  /// The member's newest Endpoint and segment, which may have failed.
  MemberInfo current(Member member) const;
  /// Whether the home can stop a put of this member by ending its link.
  bool can_stop_puts(Member home) const;

  void submit(Member home, std::span<const std::shared_ptr<Call>> calls) const;
  void tell(Member home, const Message& message) const;
  /// Returns whether the call has ended.
  bool wait(Call& call, Deadline until = Deadline::max()) const {
    return core_.reactor().wait(call, until);
  }
  /// Answers the other members, if no other thread is doing so.
  void poll() const { core_.reactor().poll(); }

  /// Takes the member for dead. Unless that is `certain`, it may come back. It needs the node's
  /// lock.
  void lose(Member member, const char* how, bool certain);

 private:
  using Link = farpoint::detail::Link;
  using IncomingLink = farpoint::detail::IncomingLink;
  class Put;

  /// Guarded by the node's lock.
  struct Ends {
    MemberInfo info;
    farpoint::detail::Presence presence{};
    std::shared_ptr<Link> outgoing{};  // Null while the member is being dialled.
    std::weak_ptr<IncomingLink> incoming{};
  };

  /// The thread's own state for a member whose link has failed.
  struct Repair {
    ~Repair() { give_up_attempt(); }
    void give_up_attempt() {
      if (connecting.valid()) std::exchange(connecting, {}).cancel();
      if (opening.valid()) std::exchange(opening, {}).cancel();
    }

    Request<Endpoint> connecting;
    Request<RemoteSegment> opening;
    Deadline retry_at{};
    bool lost = false;
  };

  Duration now() const override { return boot_time(); }
  void send_request(Member home, Bytes frame) override;
  void send_answer(Member caller, Bytes frame) override;
  void start_put(Member home, std::shared_ptr<Call> call) override;
  void cut_link_to(Member home, const Error& why) override;
  void cut_link_from(Member caller) override;
  unsigned end_mappings_of(Member member) override;

  void requested(IncomingLink& link, std::uint64_t from, Bytes body) override;
  void answered(Link& link, std::uint64_t from, Bytes body) override;
  void link_failed(Link& link) override;

  Member member_of(std::uint64_t service) const;
  void attach(Member member);
  void ask_for_repair(Member member);

  // These run on the thread.
  void repair_links();
  bool reconnect(Member member, Repair& repair);
  void probe(std::map<Member, Repair>& repairs);

  const Node node_;
  farpoint::detail::NodeCore& core_;
  const std::string key_;
  const Member self_;
  const std::vector<std::string> names_;
  farpoint::detail::Place place_;
  std::vector<Ends> ends_;
  std::shared_ptr<Protocol> protocol_;
  std::shared_ptr<farpoint::detail::TimedRequest<void>> node_ends_;
  bool opened_ = false;

  std::mutex mutex_;  // It is taken after the node's lock, and guards these three.
  std::condition_variable changed_;
  std::uint64_t to_repair_ = 0;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace farpoint::global::detail
