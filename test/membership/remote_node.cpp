#include "membership/remote_node.hpp"

#include <cstring>
#include <sstream>

#include "membership/member.hpp"

namespace farpoint::test {
namespace {

class NodeDriver {
 public:
  explicit NodeDriver(NodeOptions options) : options_(std::move(options)) {}

  std::string execute(const std::string& line) {
    std::istringstream words(line);
    std::string command;
    std::string name;
    std::size_t number = 0;
    words >> command >> name >> number;
    if (command == "start") {
      if (!name.empty()) options_.name = name;
      segments_.clear();
      node_ = std::make_unique<Node>(options_);
    } else if (command == "allocate") {
      segments_.push_back(node_->allocate(name, kv_size));
    } else if (command == "barrier") {
      node_->barrier(name, number).wait();
    } else if (command == "transfer") {
      const Endpoint endpoint = node_->connect(name).wait();
      const RemoteSegment kv = endpoint.open("kv").wait();
      return round_trip(endpoint, kv, 1) ? kv.route().transport : "wrong bytes";
    } else if (command == "disconnect") {
      std::ignore = node_->disconnect(name);
    } else if (command == "event") {
      return next_event(*node_);
    } else if (command == "peers") {
      return std::to_string(node_->peers().size());
    } else {
      throw std::runtime_error("unknown command: " + line);
    }
    return "ok";
  }

 private:
  NodeOptions options_;
  std::unique_ptr<Node> node_;
  std::vector<Segment> segments_;
};

}  // namespace

TEST_ROLE("node") {
  NodeOptions options = on_loopback(args.at(0), args.at(1));
  options.devices = args.at(2);
  options.lease = Duration(std::stoll(args.at(3)));
  options.serve = args.at(4) == "serve";
  NodeDriver driver(options);
  parent.send("ready");
  while (const auto line = parent.next()) {
    try {
      parent.send(driver.execute(*line));
    } catch (const Error& error) {
      parent.send(describe(error));
    }
  }
}

NodeOptions on_loopback(const std::string& url, const std::string& name) {
  return {.name = name,
          .rendezvous = url,
          .devices = "lo",
          .timeout = scaled(default_timeout),
          .lease = std::chrono::seconds(60)};
}

RemoteNode::RemoteNode(const NodeOptions& options, const Strings& prefix)
    : Peer("node", {.args = {options.rendezvous, options.name, options.devices,
                             std::to_string(options.lease.value_or(Duration()).count()),
                             options.serve ? "serve" : "join"},
                    .prefix = prefix}) {
  expect("ready");
}

void RemoteNode::start() {
  for (const char* command : {"start", "allocate kv"}) {
    if (const std::string answer = ask(command); answer != "ok") throw std::runtime_error(answer);
  }
}

bool round_trip(const Endpoint& endpoint, const RemoteSegment& segment, unsigned seed) {
  std::vector<std::byte> sent(segment.size());
  for (std::size_t i = 0; i < sent.size(); i += 61) sent[i] = static_cast<std::byte>(seed + i);
  std::vector<std::byte> back(sent.size());
  endpoint.put(sent, segment.at(0)).wait();
  endpoint.flush().wait();
  endpoint.get(back, segment.at(0)).wait();
  return std::memcmp(back.data(), sent.data(), sent.size()) == 0;
}

std::string next_event(const Node& node) { return describe(node.next_peer_event().wait()); }

}  // namespace farpoint::test
