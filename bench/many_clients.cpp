// One owner in this process, and many forked clients that put to it at once.

#include <sys/epoll.h>
#include <sys/socket.h>

#include <deque>

#include "base/fork.hpp"
#include "contenders.hpp"
#include "measure/initiator.hpp"
#include "socket.hpp"

namespace farpoint::tools {
namespace {

/// Each client has its own payload and its own memory in the owner. The cost of an iteration is the
/// time of a run divided by the puts of all the clients.
class ManyClients : public Contender {
 public:
  void connect() override {
    for (const PeerProcess& client : clients_) client.channel().send("");
    for (const PeerProcess& client : clients_) client.channel().receive();
  }

  void prepare(Operation /*operation*/) override {
    for (const Pages& memory : memories_) Workload::clear(Side::remote, memory.bytes());
  }

  double take_turn(Operation /*operation*/, const Budget& budget) override {
    // With fewer, starting and stopping the clients would be a large part of a run.
    constexpr std::uint64_t least_puts = 8;
    const auto run = [&](std::uint64_t count) {
      const auto start = Clock::now();
      for (const PeerProcess& client : clients_)
        client.channel().send(std::to_string(count * least_puts));
      serve(count * least_puts * clients_.size());
      for (const PeerProcess& client : clients_) client.channel().receive();
      return Clock::now() - start;
    };
    return mean_seconds(budget, run) / static_cast<double>(least_puts * clients_.size());
  }

  void verify(Operation /*operation*/) override {
    for (std::uint32_t i = 0; i < clients(); ++i) {
      workload_.reseed(i + 1);
      workload_.check(Side::remote, memory(i));
    }
  }

 protected:
  ManyClients(Workload workload, ClientCpu cpu) : workload_(std::move(workload)), cpu_(cpu) {}

  /// Does this thread's part of the owner's work for so many puts.
  virtual void serve(std::uint64_t /*puts*/) {}

  /// Forks a client, which runs `body` with its loaded memory once `connect` has been called.
  void add_client(const std::function<void(const Channel&, std::span<std::byte>)>& body) {
    const std::span local = memories_.emplace_back(workload_.extent).bytes();
    clients_.emplace_back([&](const Channel& parent) {
      if (cpu_ == ClientCpu::owners) pin(std::array{measuring_cpus()[0]});
      workload_.reseed(clients());
      workload_.load(Side::local, local);
      parent.receive();
      body(parent, local);
    });
  }
  /// Runs in a client. It calls `put` as often as the parent asks, until the parent exits.
  static void put_on_request(const Channel& parent, const std::function<void()>& put) {
    for (;;) {
      parent.send("");
      for (auto left = std::stoull(parent.receive()); left > 0; --left) put();
    }
  }
  void end_clients() { clients_.clear(); }

  std::uint32_t clients() const { return static_cast<std::uint32_t>(memories_.size()); }
  std::span<std::byte> memory(std::uint32_t client) const { return memories_[client].bytes(); }
  const Workload& workload() const { return workload_; }

 private:
  Workload workload_;
  ClientCpu cpu_;
  std::deque<Pages> memories_;
  std::deque<PeerProcess> clients_;
};

class NodeClients final : public ManyClients {
 public:
  NodeClients(const Workload& blocks, std::uint32_t count, ClientCpu cpu)
      : ManyClients(blocks, cpu) {
    for (std::uint32_t i = 0; i < count; ++i) {
      add_client([&](const Channel& parent, std::span<std::byte> local) {
        const std::string name = std::to_string(i);
        const Node node(options(name));
        const Initiator self(node, node.connect("owner").wait(), name, workload(), local);
        put_on_request(parent, [&] { self.put(); });
      });
    }
  }
  /// The clients must leave before their store is removed.
  ~NodeClients() override { end_clients(); }

  void connect() override {
    node_.emplace(options("owner"));
    for (std::uint32_t i = 0; i < clients(); ++i)
      segments_.push_back(node_->expose(std::to_string(i), memory(i)));
    ManyClients::connect();
  }

 private:
  NodeOptions options(const std::string& name) const {
    return {.name = name, .rendezvous = store_.url(), .transports = "tcp", .devices = "lo"};
  }

  ScratchStore store_;
  std::optional<Node> node_;
  std::vector<Segment> segments_;
};

class SocketClients final : public ManyClients {
 public:
  SocketClients(const Workload& blocks, std::uint32_t count, ClientCpu cpu)
      : ManyClients(Workload::strided(1, blocks.bytes()), cpu) {
    for (std::uint32_t i = 0; i < count; ++i) {
      std::array<Fd, 2> ends = connected_pair();
      epoll_event event{.events = EPOLLIN, .data = {.u32 = i}};
      if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, ends[0].get(), &event) != 0)
        throw system_error(socket_failed);
      connections_.push_back({.socket = std::move(ends[0])});
      keep_in_child(ends[1].get());
      add_client([&](const Channel& parent, std::span<std::byte> local) {
        put_on_request(parent, [&] {
          std::byte answer{};
          if (send(ends[1].get(), local.data(), local.size(), MSG_NOSIGNAL) != std::ssize(local) ||
              recv(ends[1].get(), &answer, 1, 0) != 1)
            throw Error(errc::peer_lost, std::string(socket_failed));
        });
      });
    }
  }

 private:
  struct Connection {
    Fd socket;
    std::size_t received = 0;
  };

  void serve(std::uint64_t puts) override {
    constexpr int timeout_ms = 60'000;
    std::array<epoll_event, 64> events{};
    while (puts > 0) {
      const int count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) throw system_error(socket_failed, count == 0 ? ETIMEDOUT : errno);
      for (const epoll_event& event : std::span(events).first(static_cast<std::size_t>(count))) {
        if (receive_from(event.data.u32)) --puts;
      }
    }
  }

  /// Reads what a client has sent. If that completes a put, it answers and returns true.
  bool receive_from(std::uint32_t client) {
    auto& [socket, received] = connections_[client];
    const std::span rest = memory(client).subspan(received);
    const ssize_t count = recv(socket.get(), rest.data(), rest.size(), MSG_DONTWAIT);
    if (count <= 0) throw system_error(socket_failed, count == 0 ? ECONNRESET : errno);
    received += static_cast<std::size_t>(count);
    if (count < std::ssize(rest)) return false;
    received = 0;
    const std::byte answer{};
    if (send(socket.get(), &answer, 1, MSG_NOSIGNAL) != 1) throw system_error(socket_failed);
    return true;
  }

  Fd epoll_ = checked_fd(epoll_create1(EPOLL_CLOEXEC), socket_failed);
  std::vector<Connection> connections_;
};

}  // namespace

std::unique_ptr<Contender> make_node_clients(const Workload& workload, std::uint32_t clients,
                                             ClientCpu cpu) {
  return std::make_unique<NodeClients>(workload, clients, cpu);
}

std::unique_ptr<Contender> make_socket_clients(const Workload& workload, std::uint32_t clients,
                                               ClientCpu cpu) {
  return std::make_unique<SocketClients>(workload, clients, cpu);
}

}  // namespace farpoint::tools
