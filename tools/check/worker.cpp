#include "check/worker.hpp"

#include <map>

#include "command.hpp"
#include "device/driver.hpp"
#include "measure/figures.hpp"
#include "measure/initiator.hpp"
#include "node_options.hpp"

namespace farpoint::tools::check {
namespace {

// Bytes past the last block are checked too, to catch a copy that runs on.
constexpr std::size_t guard_size = 4096;
// What the atomics of a row leave in their word. Each half is set, to show a 32-bit operation.
constexpr std::uint64_t final_word = 0x0123'4567'89ab'cdef;

/// The sizes at which a transfer takes different code: one that is copied during the call, blocks
/// at odd addresses, and pages that are striped.
std::map<std::string, Workload> make_shapes() {
  return {{"small", Workload::whole(200)},
          {"odd", Workload::strided(33, 4001)},
          {"pages", Workload::strided(64, std::uint64_t{64} << 10U)}};
}

/// One row's memory on this side. The owner has `segment`, and the other side `initiators`.
struct Buffer {
  std::optional<Pages> pages;
  std::shared_ptr<std::byte> on_gpu;
  std::span<std::byte> bytes;
  std::string location = "*";
  Segment segment;
  std::map<std::string, Initiator> initiators;
  std::vector<Request<>> in_flight;
};

class Worker {
 public:
  explicit Worker(NodeOptions options) : options_(std::move(options)) {}

  Json answer(const Json& request) {
    using Action = Json (Worker::*)(const Json&);
    static const std::map<std::string, Action> actions{{"describe", &Worker::describe},
                                                       {"start", &Worker::start},
                                                       {"offer", &Worker::offer},
                                                       {"open", &Worker::open},
                                                       {"fill", &Worker::fill},
                                                       {"move", &Worker::move},
                                                       {"verify", &Worker::verify},
                                                       {"notify", &Worker::notify},
                                                       {"be_notified", &Worker::be_notified},
                                                       {"atomics", &Worker::atomics},
                                                       {"verify_word", &Worker::verify_word},
                                                       {"post", &Worker::post},
                                                       {"expect_loss", &Worker::expect_loss}};
    return (this->*actions.at(request.at("do")))(request);
  }

 private:
  static std::string row_of(const Json& request) { return request.at("row"); }
  Buffer& buffer(const Json& request) { return buffers_.at(row_of(request)); }
  Workload& shape(const Json& request) { return shapes_.at(request.at("shape")); }
  Initiator& initiator(const Json& request) {
    return buffer(request).initiators.at(request.at("shape"));
  }
  std::span<std::byte> bytes(const Json& request) {
    return buffer(request).bytes.first(shape(request).extent + guard_size);
  }
  Side side(const Json& request) {
    return buffer(request).initiators.empty() ? Side::remote : Side::local;
  }
  std::size_t buffer_size() const { return shapes_.at("pages").extent + guard_size; }

  Json describe(const Json& /*request*/) { return describe_host(options_); }

  Json start(const Json& request) {
    options_.name = fmt::format("check-{:012x}", random_id() >> 16U);
    options_.transports = request.at("transport");
    if (request.at("devices") != "") options_.devices = request.at("devices");
    options_.path = parse_path(request.at("path").get<std::string>());
    options_.timeout = Duration(request.at("timeout").get<Duration::rep>());
    if (options_.transports == "shm" || request.at("owner") == false) {
      options_.listen.clear();
      options_.advertise.clear();
    }
    node_.emplace(request.at("owner") == true ? options_ : for_dialling(options_));
    return {{"card", node_->card()}};
  }

  Json offer(const Json& request) {
    const std::string memory = request.at("memory");
    Buffer& made = buffers_[row_of(request)];
    made.segment = memory == "exposed"
                       ? node_->expose(row_of(request), made.pages.emplace(buffer_size()).bytes())
                       : node_->allocate(row_of(request), buffer_size(),
                                         {.location = memory == "allocated" ? "" : memory});
    made.bytes = made.segment.bytes();
    return Json::object();
  }

  Json open(const Json& request) {
    const std::string memory = request.at("memory");
    Buffer& made = buffers_[row_of(request)];
    if (memory == "host") {
      made.bytes = made.pages.emplace(buffer_size()).bytes();
    } else {
      made.on_gpu = device::allocate(std::stoi(split(memory, ':').at(1)), buffer_size());
      made.bytes = {made.on_gpu.get(), buffer_size()};
      made.location = memory;
    }
    if (owner_.empty()) owner_ = node_->introduce(request.at("card").get<std::string>()).name;
    const Endpoint endpoint = node_->connect(owner_).wait();
    for (const auto& [name, workload] : shapes_)
      made.initiators.try_emplace(name, *node_, endpoint, row_of(request), workload, made.bytes);
    return route_of(made);
  }

  static Json route_of(const Buffer& opened) {
    const Route route = opened.initiators.at("pages").segment().route(opened.location);
    Json rails = Json::array();
    for (const Route::RailPair& rail : route.rails)
      rails.push_back(Json::array({rail.local_device, rail.remote_device}));
    return {{"path", to_string(route.path)},
            {"transport", route.transport},
            {"rails", rails},
            {"reason", route.reason}};
  }

  Json fill(const Json& request) {
    shape(request).reseed(request.at("seed"));
    if (request.at("source") == true) {
      shape(request).load(side(request), bytes(request));
    } else {
      Workload::clear(side(request), bytes(request));
    }
    return Json::object();
  }

  /// Puts or gets the shape once, and again until `time` has passed.
  Json move(const Json& request) {
    const Initiator& mover = initiator(request);
    const bool put = request.at("put");
    const auto start = Clock::now();
    const Deadline end = start + Duration(request.at("time").get<Duration::rep>());
    std::uint64_t moved = 0;
    do {
      put ? mover.put() : mover.get();
      moved += shape(request).bytes();
    } while (Clock::now() < end);
    const double speed = static_cast<double>(moved) / seconds(Clock::now() - start);
    return {{"bytes_per_second", speed}, {"route", route_of(buffer(request))}};
  }

  Json verify(const Json& request) {
    shape(request).check(side(request), bytes(request));
    return Json::object();
  }

  Json notify(const Json& request) {
    const Initiator& sender = initiator(request);
    const std::string text = row_of(request);
    sender.endpoint().put(sender.build(), {.notify = text}).wait();
    return Json::object();
  }

  /// Checks the bytes as soon as the notification is here, since it promises that they are.
  Json be_notified(const Json& request) {
    Request<Notification> next = node_->next_notification();
    if (!next.wait_for(*options_.timeout)) {
      throw make_error(errc::timed_out, "no notification came within {}",
                       format_duration(*options_.timeout));
    }
    if (const std::string text = next.wait().payload; text != row_of(request))
      throw make_error(errc::io_error, "wrong data: the notification says {}", quote(text));
    return verify(request);
  }

  static void expect_word(std::string_view what, std::uint64_t found, std::uint64_t wanted) {
    if (found != wanted)
      throw make_error(errc::io_error, "wrong data: {} {:#x}, not {:#x}", what, found, wanted);
  }

  /// Works on the segment's first word, which starts as zero.
  Json atomics(const Json& request) {
    const Endpoint& endpoint = initiator(request).endpoint();
    const RemoteAddress& word = initiator(request).first_address();
    constexpr std::uint64_t half = 0xffff'ffff;
    expect_word("an addition found", endpoint.fetch_add(word, half).wait(), 0);
    expect_word("an addition found", endpoint.fetch_add(word, half).wait(), half);
    expect_word("a compare-and-swap found",
                endpoint.compare_swap(word, 2 * half, final_word).wait(), 2 * half);
    return Json::object();
  }

  Json verify_word(const Json& request) {
    std::uint64_t word = 0;
    device::copy(as_writable_bytes(std::span(&word, 1)), bytes(request).first(sizeof word));
    expect_word("the atomics left", word, final_word);
    return Json::object();
  }

  /// Leaves puts in flight, for the owner's death to interrupt.
  Json post(const Json& request) {
    const Initiator& sender = initiator(request);
    sender.put();  // This shows that the link works until the kill.
    for (int i = 0; i < 2; ++i)
      buffer(request).in_flight.push_back(sender.endpoint().put(sender.build()));
    return Json::object();
  }

  Json expect_loss(const Json& request) {
    try {
      for (Request<>& put : buffer(request).in_flight) put.wait();
      // A mapped segment takes puts until the node has seen its owner's socket close.
      for (const Deadline end = deadline_after(*options_.timeout); Clock::now() < end;)
        initiator(request).put();
    } catch (const Error& error) {
      if (error.code() != errc::peer_lost && error.code() != errc::unreachable) throw;
      return Json::object();
    }
    throw make_error(errc::io_error, "puts still succeed {} after the peer was killed",
                     format_duration(*options_.timeout));
  }

  NodeOptions options_;
  std::map<std::string, Workload> shapes_ = make_shapes();
  std::optional<Node> node_;
  std::string owner_;
  std::map<std::string, Buffer> buffers_;
};

}  // namespace

Json failure_answer(const Error& error) {
  const bool own = error.code().category() == error_category();
  return {{"error", error.what()},
          {"code", own ? error.code().value() : static_cast<int>(errc::io_error)}};
}

std::optional<Error> failure_in(const Json& answer) {
  if (!answer.contains("error")) return std::nullopt;
  return Error(static_cast<errc>(answer.at("code").get<int>()),
               without_controls(answer.at("error")));
}

std::string message_text(const Json& message) {
  return message.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void run_worker(const NodeOptions& options, const Channel& parent) {
  // It is never destroyed: after a failure, operations may still borrow its buffers.
  static Worker& worker = *new Worker(options);
  for (;;) {
    const Json request = Json::parse(parent.receive());
    try {
      parent.send(message_text(worker.answer(request)));
    } catch (const Error& error) {
      parent.send(message_text(failure_answer(error)));
    }
  }
}

}  // namespace farpoint::tools::check
