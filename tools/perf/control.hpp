#pragma once

// The control connection, on which the client and the server coordinate their measurements.

#include <memory>
#include <nlohmann/json.hpp>

#include "farpoint/node/options.hpp"
#include "measure/channel.hpp"

namespace farpoint::tools::perf {

using Json = nlohmann::json;

class Control {
 public:
  virtual ~Control() = default;

  void send(const Json& message) const { send_text(message.dump(), {}); }
  /// Throws the error that the peer sent, or `peer_lost`. Later calls throw the same error, so that
  /// the exit of a peer that has failed does not hide its reason.
  Json receive() const;
  /// Sends the peer the error that ends this side.
  void fail(const std::exception& why) const;

  /// Gives up the current run, and returns when the peer has too. Both can then start another.
  void leave_out_run(const Error& why) const;
  /// Returns true if `receive` has thrown because the peer called `leave_out_run`.
  bool peer_left_out_run() const { return failure_ && failure_->code() == errc::cancelled; }

  /// Returns true if `receive` would not block. Any thread may call this and `failed`.
  virtual bool ready() const = 0;
  /// Returns true if the peer has gone, or its next message is an error.
  virtual bool failed() const = 0;
  /// Returns true if the sides met as nodes, so that this process has a node besides a test's.
  virtual bool by_name() const { return false; }

 private:
  virtual void send_text(std::string_view message, errc failure) const = 0;
  virtual std::string receive_text() const = 0;

  mutable std::optional<Error> failure_;
};

struct ServerAddress {
  std::string host;
  std::uint16_t port = 13337;
  bool ipv6 = false;
};

/// `channel` must outlive the result.
std::unique_ptr<Control> control_over(const Channel& channel);
/// Listens, calls `listening` with the port that was bound, and waits for one client.
std::unique_ptr<Control> await_client(const ServerAddress& server, Duration timeout,
                                      const std::function<void(std::uint16_t)>& listening);
/// Connects to the server, and retries for `retry_for` while nobody listens.
std::unique_ptr<Control> connect_to_server(const ServerAddress& server, Duration timeout,
                                           Duration retry_for);

/// These two do the same by node name, through the job's store.
std::unique_ptr<Control> await_client(const NodeOptions& options,
                                      const std::function<void()>& listed);
std::unique_ptr<Control> connect_to_server(const NodeOptions& options, const std::string& server);

}  // namespace farpoint::tools::perf
