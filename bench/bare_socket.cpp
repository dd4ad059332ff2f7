#include "base/fork.hpp"
#include "contenders.hpp"
#include "socket.hpp"

namespace farpoint::tools {
namespace {

class BareSocket final : public ForkedContender {
 public:
  BareSocket(const Workload& workload, Setup setup)
      : ForkedContender(Workload::strided(1, workload.bytes())) {
    std::array<Fd, 2> ends = connected_pair();
    keep_in_child(ends[1].get());
    start_peer([&](const Channel& parent) {
      socket_.emplace(std::move(ends[1]));
      if (setup == Setup::tls) socket_->encrypt(PolledSocket::Role::server);
      serve(parent, "", local(), [&](Operation operation) { answer(parent, operation); });
    });
    socket_.emplace(std::move(ends[0]));
    if (setup == Setup::tls) socket_->encrypt(PolledSocket::Role::client);
  }

  void connect() override { channel().receive(); }

  Duration run(Operation operation, std::uint64_t iterations) override {
    return timed(iterations, [&] {
      socket_->send_all(request(operation));
      socket_->receive_all(reply(operation));
    });
  }

 private:
  std::span<std::byte> request(Operation operation) {
    return operation == Operation::get ? token_ : local();
  }
  std::span<std::byte> reply(Operation operation) {
    return operation == Operation::get ? local() : token_;
  }

  void answer(const Channel& parent, Operation operation) {
    for (unsigned idle = 1; idle % 1024 != 0 || !parent.ready(); ++idle) {
      if (!socket_->readable()) continue;
      socket_->receive_all(request(operation));
      socket_->send_all(reply(operation));
      idle = 0;
    }
  }

  std::optional<PolledSocket> socket_;
  std::array<std::byte, 1> token_{};
};

}  // namespace

std::unique_ptr<ForkedContender> make_bare_socket(const Workload& workload, Setup setup) {
  return std::make_unique<BareSocket>(workload, setup);
}

}  // namespace farpoint::tools
