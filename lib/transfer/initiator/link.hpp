#pragma once

#include "transfer/initiator/imports.hpp"
#include "transfer/initiator/pipeline.hpp"

namespace farpoint::detail {

/// The initiator's side of a link to one incarnation of a peer. It connects its Lanes, hands the
/// owner's frames to its Imports and its Pipeline, and fails as a whole. Guarded by the node's
/// lock.
///
/// A handle may keep it beyond its node's threads, but by then it holds nothing of UCX.
class Link final : public LinkBase {
 public:
  /// `closed` is called when the link has failed, closed its lanes and ended all of its operations.
  Link(NodeContext& node, NodeInfo peer, std::function<void(Link&)> closed)
      : LinkBase(node, std::move(peer)), closed_(std::move(closed)) {}

  /// `changed` is called when the link is up and when it has failed, but never during this call.
  void connect(Lanes::Start start, std::function<void()> changed);
  bool connected() const { return lanes_.connected() && !failure(); }
  void locate_payload(Lane& lane, const Frame& frame, Pieces& pieces) override;
  void receive(Lane& lane, const Frame& frame) override;
  void fail(const Error& why) override;

  Lanes& lanes() { return lanes_; }
  Imports& imports() { return imports_; }
  Pipeline& pipeline() { return pipeline_; }
  Route route(Import& import, const std::string& local_location);
  /// Sends a frame to a Service of the owner. An empty one only asks whether that is there.
  void ask_service(Control services, Bytes body);

  /// Brings its part of the node's statistics up to date.
  void update_meters();
  /// Asks the owner for its statistics. `answered` gets them as JSON, or nothing if the link fails.
  void ask_stats(std::function<void(std::string_view)> answered);

 private:
  void run() override;
  void on_timer(Deadline now) override;
  void control(Lane& lane, FrameType type, Control control, std::string_view text);
  void accept_dismissal();
  void tear_down();

  std::function<void()> changed_;
  std::function<void(Link&)> closed_;
  std::deque<std::function<void(std::string_view)>> stats_askers_;
  std::string text_so_far_;  // From `text_part` frames.
  Deadline collect_at_;
  bool announced_ = false;
  std::optional<Error> dismissal_;

  Lanes lanes_{*this};
  LinkMeters meters_{*this, lanes_};
  Imports imports_{*this, lanes_, meters_};
  Pipeline pipeline_{*this, lanes_, meters_};
};

}  // namespace farpoint::detail
