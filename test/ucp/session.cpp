#include "ucp/session.hpp"

#include <algorithm>
#include <sstream>
#include <thread>

#include "base/text.hpp"

namespace farpoint::test {

using namespace std::chrono_literals;

class Mirror {
 public:
  Mirror(ucp::Worker worker, ucp::MemoryType type)
      : worker_(std::move(worker)),
        region_(ucp::Memory::allocate(worker_.context(), region_size, {.type = type})) {
    if (type == ucp::MemoryType::host) std::ranges::fill(region_.bytes(), std::byte{0});
    worker_.on_active_message(ask_id, [this](ucp::ActiveMessage& message) { answer(message); });
  }

  const ucp::Memory& region() const { return region_; }
  void connect(ucp::Endpoint back) { back_ = std::move(back); }

  /// Whether there was anything to do.
  bool step() {
    if (stalled_) return false;
    const bool busy = worker_.progress() != 0;
    auto message = worker_.claim(reflect, reflect);
    if (!message) return busy;
    const auto bytes = std::make_shared<Bytes>(message->info().size);
    message->recv(*bytes).then([back = back_, bytes](std::error_code error, ucp::TagInfo info) {
      if (!error) back.send(*bytes, info.tag & ~reflect).then([bytes](std::error_code) {});
    });
    return true;
  }

  void idle() const {
    if (stalled_) {
      std::this_thread::sleep_for(1ms);
    } else {
      worker_.wait(1ms);
    }
  }

  void reflect_stream() {
    const auto bytes = std::make_shared<Bytes>(20'000);
    back_.recv_stream(*bytes).then([this, bytes](std::error_code error, std::size_t size) {
      if (error) return;
      back_.send_stream(std::span(*bytes).first(size)).then([bytes](std::error_code) {});
      reflect_stream();
    });
  }

  std::string obey(const std::string& command) {
    std::istringstream words(command);
    std::string verb;
    std::uint64_t first = 0;
    std::size_t second = 0;
    words >> verb >> first >> second;
    if (verb == "region") return to_text(region_.bytes().subspan(first, second));
    if (verb == "stall") stalled_ = true;
    if (verb == "receive") {
      const auto bytes = std::make_shared<Bytes>(region_size);
      worker_.recv(*bytes, first).then([bytes](std::error_code, ucp::TagInfo) {});
    }
    return "";
  }

 private:
  void answer(ucp::ActiveMessage& message) {
    const auto header = std::make_shared<Bytes>(message.header().begin(), message.header().end());
    const auto body = std::make_shared<Bytes>(message.payload().begin(), message.payload().end());
    const auto keep = [header, body](std::error_code) {};
    if (!message.rendezvous()) {
      message.reply(answer_id, *header, *body, {.protocol = ucp::Protocol::eager}).then(keep);
      return;
    }
    body->resize(message.size());
    message.recv(*body).then([=, back = back_](std::error_code, std::size_t) {
      back.send_active(answer_id, *header, *body, {.protocol = ucp::Protocol::rendezvous})
          .then(keep);
    });
  }

  ucp::Worker worker_;
  ucp::Memory region_;
  ucp::Endpoint back_;
  bool stalled_ = false;
};

namespace {

// Arguments: the row, its error handling, then names and values of settings.
void serve_session(Channel& parent, const Strings& args) {
  const Row chosen = row(args.at(0));
  ucp::ContextOptions options = context_options(chosen);
  for (std::size_t i = 2; i < args.size(); i += 2) options.overrides[args[i]] = args.at(i + 1);
  const ucp::Worker worker{ucp::Context(options)};
  Mirror mirror(worker, memory_type(chosen));
  parent.send(to_text(worker.address()));
  parent.send(to_text(mirror.region().pack()));
  parent.send_value(mirror.region().address());
  const auto errors = args.at(1) == "peer" ? ucp::ErrorHandling::peer : ucp::ErrorHandling::none;
  mirror.connect({worker, to_bytes(parent.receive()), {.error_handling = errors}});
  mirror.reflect_stream();
  for (;;) {
    if (mirror.step()) continue;
    if (!parent.ready()) {
      mirror.idle();
    } else if (const auto command = parent.next(); command && command != "end") {
      parent.send(mirror.obey(*command));
    } else {
      return;
    }
  }
}

TEST_ROLE("ucp.mirror") {
  while (const auto count = parent.next()) {
    Strings session(std::stoul(*count));
    for (std::string& argument : session) argument = parent.receive();
    serve_session(parent, session);
    parent.send("ended");
  }
}

/// One process serves session after session, since a new one takes seconds in the guest.
std::unique_ptr<Peer>& idle_mirror() {
  static auto& peer = *new std::unique_ptr<Peer>;  // The harness ends it.
  return peer;
}

std::unique_ptr<Peer> start_mirror(const Strings& args) {
  std::unique_ptr<Peer> peer = std::move(idle_mirror());
  if (!peer) peer = std::make_unique<Peer>("ucp.mirror");
  peer->send(std::to_string(args.size()));
  for (const std::string& argument : args) peer->send(argument);
  return peer;
}

}  // namespace

Bytes pattern(std::size_t size, unsigned seed) {
  Bytes bytes(size);
  std::byte* const data = bytes.data();
  for (std::size_t i = 0; i < size; ++i) data[i] = static_cast<std::byte>(1 + (i + seed) % 251);
  return bytes;
}

Bytes to_bytes(std::string_view text) {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

std::string to_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

bool progress_until(const ucp::Worker& worker, const std::function<bool()>& done) {
  const Deadline deadline = deadline_after(patience());
  while (!done()) {
    if (Clock::now() > deadline) return false;
    if (worker.progress() == 0) std::this_thread::sleep_for(50us);
  }
  return true;
}

Counter::Counter()
    : Completion{[](Completion& self, ucp::Status status) {
        auto& counter = static_cast<Counter&>(self);
        --counter.pending;
        counter.posted(status);
      }} {}

void Counter::posted(ucp::Status status) {
  pending += status.pending() ? 1 : 0;
  failed += status.failed() ? 1 : 0;
}

ucp::ContextOptions context_options(const Row& row) {
  ucp::ContextOptions options;
  options.overrides = {{"TLS", row.ucx_tls}, {"NET_DEVICES", row.ucx_devices}};
  options.features.wakeup = !row.self();  // With tags, it rules that transport out.
  options.defaults = {{"MM_ERROR_HANDLING", "y"}, {"KEEPALIVE_INTERVAL", "200ms"}};
  if (row.ucx_devices.starts_with("rxe")) {
    options.defaults.insert(
        {{"UD_VERBS_ETH_DGID_CHECK", "n"},
         {"FENCE_MODE", "weak"},
         {"RC_TIMEOUT", "200ms"},
         {"UD_TIMEOUT", "10s"},
         // Small queues, since an emulated machine takes seconds to fill the usual ones.
         {"IB_RX_QUEUE_LEN", "256"},
         {"IB_RX_BUFS_GROW", "128"},
         {"IB_TX_BUFS_GROW", "64"}});
  }
  return options;
}

bool ucx_older_than(int minor) { return std::stoi(ucp::version().substr(2)) < minor; }

bool on_ucx_1_22() { return ucp::version().starts_with("1.22."); }

ucp::Config atomics_with_error_handling() {
  if (ucx_older_than(16)) return {};
  return {{"PROTO_ENABLE", "n"}};
}

ucp::MemoryType memory_type(const Row& row) {
  if (row.memory == "host") return ucp::MemoryType::host;
  return row.memory == "cuda" ? ucp::MemoryType::cuda : ucp::MemoryType::rocm;
}

Session::Session(const Row& row, const SessionOptions& options) {
  ucp::ContextOptions settings = context_options(row);
  Strings args{row.name, options.errors == ucp::ErrorHandling::peer ? "peer" : "none"};
  for (const auto& [name, value] : options.overrides) {
    settings.overrides[name] = value;
    args.insert(args.end(), {name, value});
  }
  if (!row.self()) peer_ = start_mirror(args);
  context = ucp::Context(settings);
  worker = ucp::Worker(context, options.worker);
  if (peer_) {
    address = to_bytes(peer_->receive());
    packed_key = to_bytes(peer_->receive());
    base = peer_->receive_value<std::uint64_t>();
    peer_->send(to_text(worker.address()));
  } else {
    own_mirror_ = std::make_unique<Mirror>(worker, memory_type(row));
    address = worker.address();
    packed_key = own_mirror_->region().pack();
    base = own_mirror_->region().address();
  }
  const auto errors = row.self() ? ucp::ErrorHandling::none : options.errors;
  endpoint =
      ucp::Endpoint(worker, address, {.error_handling = errors, .on_error = options.on_error});
  if (own_mirror_) own_mirror_->connect(endpoint);
  key = endpoint.unpack(packed_key, {.address = base, .size = region_size});

  // A synchronous round trip completes the wire-up on both sides.
  auto echo = worker.recv({}, 0);
  auto call = endpoint.send_sync({}, reflect);
  REQUIRE(until([&] { return call.done() && echo.done(); }));
  REQUIRE((call.status().ok() && echo.status().ok()));
  finish(endpoint.flush());
  const auto lanes = endpoint.lanes();
  const auto main = std::ranges::find_if(lanes, &ucp::Lane::messages);
  INFO("transports: " << join(endpoint.transports()));
  REQUIRE((main != lanes.end() && row.expects(main->transport)));
}

Session::~Session() {
  if (!peer_ || std::uncaught_exceptions() != 0 || !peer_->running()) return;
  peer_->resume();
  const std::string failure = message_of([&] {
    peer_->send("end");
    peer_->expect("ended");
  });
  ROLE_CHECK(failure.empty());
  if (failure.empty()) idle_mirror() = std::move(peer_);
}

bool Session::until(const std::function<bool()>& done) {
  return progress_until(worker, [&] {
    while (own_mirror_ && own_mirror_->step()) {
    }
    return done();
  });
}

std::string Session::ask(const std::string& command) {
  if (own_mirror_) return own_mirror_->obey(command);
  peer_->send(command);
  return peer_->receive();
}

Bytes Session::region(std::size_t offset, std::size_t size) {
  return to_bytes(ask("region " + std::to_string(offset) + " " + std::to_string(size)));
}

void Session::have_received(ucp::Tag tag) { ask("receive " + std::to_string(tag)); }

void Session::stall() { ask("stall"); }

}  // namespace farpoint::test
