// Frames over a real socket that moves a few bytes at a time, so that every cut point is met.

#include <sys/socket.h>

#include <random>

#include "base/network.hpp"
#include "support/test.hpp"
#include "transfer/socket/socket_connection.hpp"
#include "transfer/socket/tls_stream.hpp"

namespace farpoint::detail {
namespace {

/// Moves at most a random number of bytes in each call.
class ChoppyStream final : public Stream {
 public:
  ChoppyStream(std::unique_ptr<Stream> inner, unsigned seed)
      : Stream(Fd(dup(inner->fd()))), inner_(std::move(inner)), random_(seed) {}

  std::size_t send(std::span<const iovec> pieces) override { return inner_->send(chop(pieces)); }
  std::size_t receive(std::span<const iovec> pieces) override {
    return inner_->receive(chop(pieces));
  }
  bool flush() override { return inner_->flush(); }
  bool buffered() const override { return inner_->buffered(); }

 private:
  Pieces chop(std::span<const iovec> pieces) {
    Pieces kept;
    std::size_t left = 1 + random_() % (std::size_t{2} << (random_() % 18));
    for (const iovec& piece : pieces) {
      if (left == 0) break;
      kept.push_back({piece.iov_base, std::min(left, piece.iov_len)});
      left -= kept.back().iov_len;
    }
    return kept;
  }

  std::unique_ptr<Stream> inner_;
  std::minstd_rand random_;
};

struct SocketPair {
  SocketPair(bool tls, unsigned seed) {
    std::array<int, 2> fds{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds.data()) == 0);
    set_socket_option(fds[0], SOL_SOCKET, SO_SNDBUF, 20'000);
    const auto stream = [&](int fd, Role role) {
      return tls ? make_tls_stream(Fd(fd), role, Proof{}) : std::make_unique<Stream>(Fd(fd));
    };
    auto near = stream(fds[0], Role::dialler);
    auto far = stream(fds[1], Role::listener);
    for (int step = 0; step < 3; ++step) std::ignore = std::pair(near->ready(), far->ready());
    REQUIRE((near->ready() && far->ready()));
    const auto connection = [&](std::unique_ptr<Stream> inner) {
      return std::make_shared<SocketConnection>(
          reactor, pool, std::make_unique<ChoppyStream>(std::move(inner), seed++),
          Connection::Labels{"tcp"});
    };
    sender = connection(std::move(near));
    receiver = connection(std::move(far));
  }
  SocketPair(const SocketPair&) = delete;
  SocketPair& operator=(const SocketPair&) = delete;
  ~SocketPair() { reactor.poll(); }

  Reactor reactor{{}};
  BufferPool pool;
  std::shared_ptr<Actor> owner = std::make_shared<Actor>();
  std::shared_ptr<Connection> sender;
  std::shared_ptr<Connection> receiver;
};

/// Sends random frames on one lane, and keeps what arrives of them.
struct RandomLane {
  struct Sent {
    std::string body;
    std::string payload;
    std::string source;  // What the payload is sent from.
    std::string target;  // Where it is received. Every third piece is thrown away.
    std::vector<std::size_t> pieces;
  };

  RandomLane(SocketPair& pair, std::uint64_t id)
      : out(pair.sender, id, *pair.owner), in(pair.receiver, other_end(id), *pair.owner) {
    in.on_payload = [this](const Frame& frame, Pieces& pieces) {
      Sent& each = sent.at(frame.header.sequence);
      auto* place = reinterpret_cast<std::byte*>(each.target.data());
      for (const std::size_t size : each.pieces)
        add_piece(pieces, pieces.size() % 3 == 2 ? nullptr : place, size), place += size;
      receiving = true;
    };
    in.on_frame = [this](const Frame& frame) {
      receiving = false;
      const Sent& each = sent.at(arrived);
      std::string expected = each.payload;
      for (std::size_t i = 0, at = 0; i < each.pieces.size(); at += each.pieces[i++]) {
        if (i % 3 == 2) expected.replace(at, each.pieces[i], each.pieces[i], '?');
      }
      intact &= frame.header.sequence == arrived++ && text_of(frame.body) == each.body &&
                each.target == expected;
    };
  }

  void send(std::minstd_rand& random) {
    const auto noise = [&](std::size_t size) {
      std::string text(size, '\0');
      std::ranges::generate(text, [&] { return static_cast<char>(random()); });
      return text;
    };
    Sent& each = sent.emplace_back();
    each.body = noise(random() % 8 == 0 ? out.limits().frame - random() % 2 : random() % 100);
    const std::size_t count = random() % 10 == 0 ? 1500 : random() % 4;
    for (std::size_t i = 0; i < count; ++i) {
      each.pieces.push_back(1 + random() % (count > 4 ? 20 : 20'000));
      each.payload += noise(each.pieces.back());
    }
    each.source = each.payload;
    each.target.assign(each.payload.size(), '?');
    std::ranges::copy(bytes_of_text(each.body), out.begin(each.body.size()));
    for (Bytes rest = bytes_of_text(each.source); const std::size_t size : each.pieces)
      out.attach(std::exchange(rest, rest.subspan(size)).first(size));
    out.commit(FrameType::work, sent.size() - 1, each.body.size());
  }

  std::deque<Sent> sent;
  std::uint32_t arrived = 0;
  bool receiving = false;
  bool intact = true;
  Channel out;
  Channel in;
};

bool drive(SocketPair& pair, const std::function<bool()>& done) {
  for (int step = 0; step < 1'000'000 && !done(); ++step) pair.reactor.poll();
  return done();
}

TEST_CASE("frames and payloads survive any cut, and a lane that closes lets go of its memory") {
  const bool tls = GENERATE(false, true);
  for (unsigned seed = 1; seed <= 8; ++seed) {
    CAPTURE(tls, seed);
    std::minstd_rand random(seed);
    SocketPair pair(tls, seed);
    RandomLane steady(pair, 2);
    RandomLane sender_leaves(pair, 4);
    RandomLane receiver_leaves(pair, 6);
    for (int i = 0; i < 30; ++i) {
      for (RandomLane* lane : {&steady, &sender_leaves, &receiver_leaves}) lane->send(random);
    }

    REQUIRE(drive(pair, [&] { return receiver_leaves.receiving; }));
    receiver_leaves.in.close();
    for (auto& each : receiver_leaves.sent) std::ranges::fill(each.target, '!');
    REQUIRE(sender_leaves.arrived < 30);
    sender_leaves.out.close();
    REQUIRE(sender_leaves.out.closed());
    for (auto& each : sender_leaves.sent) std::ranges::fill(each.source, '!');
    steady.send(random);

    REQUIRE(drive(pair, [&] { return steady.arrived == 31; }));
    CHECK((steady.intact && !steady.in.failure()));
    CHECK((sender_leaves.intact && sender_leaves.arrived == 30 && sender_leaves.in.failure()));
    for (const auto& each : receiver_leaves.sent)
      REQUIRE(each.target.find_first_not_of('!') == std::string::npos);
  }
}

}  // namespace
}  // namespace farpoint::detail
