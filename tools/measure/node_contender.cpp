#include "measure/node_contender.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/format.hpp"
#include "base/text.hpp"
#include "farpoint/node/node.hpp"

namespace farpoint::tools {
namespace {

constexpr std::string_view blocks_name = "blocks";
constexpr std::string_view answers_name = "answers";

std::string chosen(const std::string& option, const char* variable) {
  return option.empty() ? environment(variable) : option;
}

bool works_on_loopback(const std::string& transports) {
  return std::ranges::all_of(split_list(lower_case(transports)), [](const std::string& name) {
    return name == "self" || name == "shm" || name == "tcp";
  });
}

/// `connect` would wait out its timeout for a dead owner to come back.
Endpoint connect_while_alive(const Node& node, const std::string& owner, const Channel& channel) {
  Request<Endpoint> request = node.connect(owner);
  while (!request.wait_for(std::chrono::milliseconds(50))) {
    if (channel.ready()) channel.receive();
  }
  return request.wait();
}

/// The owner's half of `Operation::ping_pong`.
class Echo {
 public:
  Echo(Node node, const std::string& peer)
      : node_(std::move(node)),
        endpoint_(node_.connect(peer).wait()),
        answers_(endpoint_.open(answers_name).wait()) {}

  void answer(const Channel& parent, std::span<const std::byte> block) {
    for (;;) {
      if (next_.wait_for(std::chrono::milliseconds(10))) {
        next_.wait();
        endpoint_.put(block, answers_.at(0), {.notify = "pong"});
        next_ = node_.next_notification();
      } else if (parent.ready()) {
        return endpoint_.flush().wait();
      }
    }
  }

 private:
  Node node_;
  Endpoint endpoint_;
  RemoteSegment answers_;
  Request<Notification> next_ = node_.next_notification();
};

}  // namespace

struct NodeContender::Initiator {
  Initiator(const NodeOptions& options, const std::string& owner, const Channel& channel,
            const Workload& blocks, std::span<std::byte> local)
      : workload(blocks),
        node(options),
        endpoint(connect_while_alive(node, owner, channel)),
        segment(endpoint.open(blocks_name).wait()),
        memory(node.register_memory(local)),
        first(local.subspan(workload.local[0], workload.block_size)),
        batch(build()) {
    for (const std::uint64_t offset : workload.remote) addresses.push_back(segment.at(offset));
  }

  Batch build() const {
    Batch built;
    built.add(memory, segment, workload.block_size, workload.local, workload.remote);
    return built;
  }

  void put() const {
    if (addresses.size() == 1) {
      endpoint.put(first, addresses[0]);
    } else {
      endpoint.put(batch);
    }
    endpoint.flush().wait();
  }

  void get() const {
    (addresses.size() == 1 ? endpoint.get(first, addresses[0]) : endpoint.get(batch)).wait();
  }

  void put_each() const {
    const std::span<std::byte> local = memory.bytes();
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      endpoint.put(local.subspan(workload.local[i], workload.block_size), addresses[i]);
    }
    endpoint.flush().wait();
  }

  void ping_pong() const {
    Request<> ping = endpoint.put(first, addresses[0], {.notify = "ping"});
    Request<Notification> pong = node.next_notification();
    // A wait for a notification has no deadline, and outlives a dead peer.
    while (!pong.wait_for(std::chrono::seconds(1))) {
      if (endpoint.status()) endpoint.flush().wait();
    }
    pong.wait();
  }

  Duration post() const {
    const Duration took = timed(1, [this] { endpoint.put(build()); });
    endpoint.flush().wait();
    return took;
  }

  /// Each word must hold the sum of what was added before.
  template <Word T>
  void fetch_add(T value, std::vector<Request<T>>& requests) {
    requests.clear();
    for (const RemoteAddress& at : addresses) requests.push_back(endpoint.fetch_add(at, value));
    for (Request<T>& request : requests) {
      if (const T found = request.wait(); found != static_cast<T>(added)) {
        throw make_error(errc::io_error, "wrong data: a counter is {}, not {}", found,
                         static_cast<T>(added));
      }
    }
    added += value;
  }

  void fetch_add(std::uint32_t value) {
    if (workload.block_size == sizeof(std::uint32_t)) {
      fetch_add(value, narrow_adds);
    } else {
      fetch_add(std::uint64_t{value}, wide_adds);
    }
  }

  const Workload& workload;
  Node node;
  Endpoint endpoint;
  RemoteSegment segment;
  Memory memory;
  std::span<std::byte> first;
  Batch batch;
  std::vector<RemoteAddress> addresses;
  std::optional<Segment> answers;
  std::uint64_t added = 0;
  std::vector<Request<std::uint32_t>> narrow_adds;
  std::vector<Request<std::uint64_t>> wide_adds;
};

NodeContender::NodeContender(Workload workload, NodeOptions options, SegmentMemory memory)
    : Contender(std::move(workload)), options_(std::move(options)), memory_(memory) {
  const std::string id = fmt::format("perf-{:016x}", random_id());
  owner_name_ = id + "-owner";
  initiator_name_ = id + "-initiator";
  if (chosen(options_.devices, "FARPOINT_DEVICES").empty() &&
      works_on_loopback(chosen(options_.transports, "FARPOINT_TRANSPORTS"))) {
    options_.devices = "lo";
  }
  const std::string rendezvous = chosen(options_.rendezvous, "FARPOINT_RENDEZVOUS");
  if (lower_case(rendezvous).starts_with("mem://")) {
    throw Error(errc::invalid_argument,
                "two processes cannot meet in a mem:// store; leave it out");
  }
  if (rendezvous.empty()) {
    std::string folder = absolute(std::filesystem::temp_directory_path()) / "farpoint-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) throw system_error("cannot make " + quote(folder));
    private_store_ = folder;
    options_.rendezvous = "file://" + folder;
  }
  start_peer([this](const Channel& parent) {
    try {
      own_segment(parent);
    } catch (...) {
      remove_store();  // The parent may have been killed.
      throw;
    }
  });
}

NodeContender::~NodeContender() {
  initiator_.reset();
  end_peer();
  remove_store();
}

void NodeContender::remove_store() const {
  std::error_code ignored;
  if (!private_store_.empty()) std::filesystem::remove_all(private_store_, ignored);
}

NodeOptions NodeContender::options_of(const std::string& name) const {
  NodeOptions options = options_;
  options.name = name;
  return options;
}

void NodeContender::own_segment(const Channel& parent) const {
  const Node node(options_of(owner_name_));
  // This process's copy of the local pages is ordinary memory, and otherwise unused.
  const Segment segment = memory_ == SegmentMemory::heap
                              ? node.expose(blocks_name, local())
                              : node.allocate(blocks_name, workload().extent);
  segment.publish().wait();
  std::optional<Echo> echo;
  serve(parent, "", segment.bytes(), [&](Operation operation) {
    if (operation != Operation::ping_pong) return;
    if (!echo) echo.emplace(node, initiator_name_);
    echo->answer(parent, segment.bytes().subspan(workload().remote[0], workload().block_size));
  });
}

void NodeContender::connect() {
  await_greeting();
  initiator_ = std::make_unique<Initiator>(options_of(initiator_name_), owner_name_, channel(),
                                           workload(), local());
}

Duration NodeContender::run(Operation operation, std::uint64_t iterations) {
  Initiator& self = *initiator_;
  switch (operation) {
    case Operation::put:
      return timed(iterations, [&] { self.put(); });
    case Operation::get:
      return timed(iterations, [&] { self.get(); });
    case Operation::fetch_add:
      return timed(iterations, [&] { self.fetch_add(1); });
    case Operation::put_each:
      return timed(iterations, [&] { self.put_each(); });
    case Operation::ping_pong:
      if (!self.answers) self.answers = self.node.allocate(answers_name, workload().block_size);
      return timed(iterations, [&] { self.ping_pong(); });
    case Operation::post:
      break;
  }
  Duration total{};
  for (std::uint64_t i = 0; i < iterations; ++i) total += self.post();
  return total;
}

void NodeContender::verify(Operation operation) const {
  if (operation == Operation::fetch_add) return initiator_->fetch_add(0);
  Contender::verify(operation);
  if (initiator_->answers && !std::ranges::equal(initiator_->answers->bytes(), initiator_->first)) {
    throw Error(errc::io_error, "wrong data: the peer's answer is not what was put");
  }
}

Route NodeContender::route() const { return initiator_->segment.route(); }

}  // namespace farpoint::tools
