// plain_ucp.cpp's loops, as a user of the thin layer writes them.

#include "contenders.hpp"
#include "farpoint/ucp.hpp"

namespace farpoint::tools {
namespace {

std::string_view as_text(const std::vector<std::byte>& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

class Thin final : public ForkedContender {
 public:
  Thin(const Workload& workload, Operation operation, const UcxSettings& settings)
      : ForkedContender(workload),
        options_{.features = {.tag = operation == Operation::tag_and_back,
                              .rma = true,
                              .atomic64 = operation == Operation::fetch_add},
                 .overrides = settings,
                 .shared = false} {
    options_.overrides["NET_DEVICES"] = "lo";
    start_peer([this](const Channel& parent) { be_target(parent); });
  }

  void connect() override {
    const ucp::Context context(options_);
    memory_ = ucp::Memory(context, local());
    worker_ = ucp::Worker(context);
    channel().send(as_text(worker_.address()));
    const std::string address = channel().receive();
    const std::string key = channel().receive();
    remote_ = std::stoull(channel().receive());
    endpoint_ = ucp::Endpoint(worker_, as_bytes(std::span(address)));
    key_ = endpoint_.unpack(as_bytes(std::span(key)));
  }

  Duration run(Operation operation, std::uint64_t iterations) override {
    const Workload& blocks = workload();
    const std::span<std::byte> bytes = local();
    if (operation == Operation::fetch_add) {
      return timed(iterations,
                   [&] { expect_count(endpoint_.fetch({.operand = 1}, remote_, key_).wait()); });
    }
    if (operation == Operation::tag_and_back) {
      return timed(iterations, [&] {
        endpoint_.send(bytes, 1).wait();
        worker_.recv(bytes, 1).wait();
      });
    }
    return timed(iterations, [&] {
      for (std::size_t i = 0; i < blocks.local.size(); ++i) {
        const ucp::Status status =
            endpoint_.put_implicit(bytes.subspan(blocks.local[i], blocks.block_size),
                                   remote_ + blocks.remote[i], key_, {.memory = &memory_});
        if (status.failed()) throw Error(status.error(), "a put failed");
      }
      endpoint_.flush().wait();
    });
  }

 private:
  void be_target(const Channel& parent) const {
    const ucp::Context context(options_);
    const auto memory = ucp::Memory::allocate(context, workload().extent);
    const std::span<std::byte> bytes = memory.bytes().first(workload().extent);
    const ucp::Worker worker(context);
    const std::string address = parent.receive();
    const ucp::Endpoint back(worker, as_bytes(std::span(address)));
    parent.send(as_text(worker.address()));
    parent.send(as_text(memory.pack()));
    std::optional<ucp::Request<ucp::TagInfo>> next;
    if (options_.features.tag) next = worker.recv(bytes, 1);
    serve(parent, std::to_string(memory.address()), bytes, [&](Operation) {
      for (unsigned idle = 1; idle % 4096 != 0 || !parent.ready(); ++idle) {
        worker.progress();
        if (!next || !next->done()) continue;
        back.send(bytes, 1).wait();
        next = worker.recv(bytes, 1);
        idle = 0;
      }
    });
  }

  ucp::ContextOptions options_;
  ucp::Memory memory_;
  ucp::Worker worker_;
  ucp::Endpoint endpoint_;
  ucp::RemoteKey key_;
  std::uint64_t remote_ = 0;
};

}  // namespace

std::unique_ptr<ForkedContender> make_thin(const Workload& workload, Operation operation,
                                           const UcxSettings& settings) {
  return std::make_unique<Thin>(workload, operation, settings);
}

}  // namespace farpoint::tools
