#pragma once

// How the client and the server find each other, and talk between the measurements.

#include <memory>
#include <nlohmann/json.hpp>

#include "farpoint/node/options.hpp"
#include "measure/channel.hpp"

namespace farpoint::tools::perf {

using Json = nlohmann::json;

class Control {
 public:
  virtual ~Control() = default;

  void send(const Json& message) const { transmit(message.dump(), {}); }
  /// Throws the other side's failure, or `peer_lost`.
  Json receive() const;
  /// Tells the other side why this one ends.
  void fail(const std::exception& why) const;

  /// Whether `receive` has something to give or to throw. From any thread, as is `gone`.
  virtual bool ready() const = 0;
  virtual bool gone() const = 0;
  /// This side's address as the other side reaches it, where they met by one.
  virtual std::string own_address() const { return {}; }

 private:
  virtual void transmit(std::string_view message, errc failure) const = 0;
  virtual std::string take() const = 0;
};

struct Port {
  std::string host;
  std::uint16_t number = 13337;
  bool ipv6 = false;
};

/// `channel` must outlive it.
std::unique_ptr<Control> over(const Channel& channel);
/// Waits for one client, after it has told `listening` the port.
std::unique_ptr<Control> await_client(const Port& port, Duration timeout,
                                      const std::function<void(std::uint16_t)>& listening);
/// Tries for `patience` while nobody listens.
std::unique_ptr<Control> reach_server(const Port& port, Duration timeout, Duration patience);

/// The same two, as nodes of a job.
std::unique_ptr<Control> await_client(const NodeOptions& options,
                                      const std::function<void()>& listed);
std::unique_ptr<Control> reach_server(const NodeOptions& options, const std::string& server);

}  // namespace farpoint::tools::perf
