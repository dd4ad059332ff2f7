// The work of a serving engine: the pages of a KV cache, and grants.

#include <numeric>
#include <random>

#include "contenders.hpp"
#include "measure/initiator.hpp"

namespace farpoint::tools {
namespace {

/// 80 layers of K and V. A page has 16 tokens, and the local side holds a quarter of their heads.
struct KvShape {
  static constexpr std::size_t regions = 160;
  static constexpr PageShape shape{.size = 512, .rows = 16};
  static constexpr std::uint64_t pitch = 2048;
  static constexpr std::uint64_t offset = 1024;
  static constexpr std::uint64_t local_page = shape.rows * shape.size;
  static constexpr std::uint64_t remote_page = shape.rows * pitch;

  explicit KvShape(std::size_t pages) : local(pages), region_size(pages * remote_page) {
    std::iota(local.begin(), local.end(), 0);
    remote = local;
    std::mt19937 random(1);  // NOLINT(*-msc*): every run has the same pages.
    std::ranges::shuffle(local, random);
    std::ranges::shuffle(remote, random);
  }

  Batch describe(const Memory& memory, const RemoteSegment& segment) const {
    Batch batch;
    batch.add_pages(memory, segment, shape, {.indices = local},
                    {.indices = remote, .offset = offset, .pitch = pitch});
    return batch;
  }

  std::vector<std::span<std::byte>> split(std::span<std::byte> memory) const {
    std::vector<std::span<std::byte>> all(regions);
    for (std::size_t i = 0; i < regions; ++i) all[i] = memory.subspan(i * region_size, region_size);
    return all;
  }

  std::vector<std::uint64_t> local;
  std::vector<std::uint64_t> remote;
  std::uint64_t region_size;
};

constexpr std::size_t moved_pages = 16;
constexpr std::size_t long_prompt_pages = 512;

class KvContender final : public ForkedContender {
 public:
  KvContender(Setup setup, Description description)
      : ForkedContender(kv_workload()), setup_(setup), description_(description) {
    start_peer([this](const Channel& parent) {
      const Node node(options("owner"));
      const Segment kv =
          setup_ == Setup::same_host_heap
              ? node.expose("kv", moved_.split(local()))
              : node.allocate("kv", std::vector<std::size_t>(KvShape::regions, moved_.region_size));
      const Segment prompt =
          node.allocate("prompt", std::vector<std::size_t>(KvShape::regions, prompt_.region_size));
      // The regions of both kinds follow each other without gaps.
      serve(parent, "", {kv.regions().front().data(), kv.size()}, [](Operation /*none*/) {});
    });
  }

  ~KvContender() override {
    batch_ = {};
    opened_.reset();
    end_peer();
  }

  void connect() override {
    channel().receive();
    const Node node(options("initiator"));
    const Endpoint endpoint = node.connect("owner").wait();
    const Opened& it = opened_.emplace(Opened{
        endpoint, endpoint.open("kv").wait(), endpoint.open("prompt").wait(),
        node.allocate("prompt", std::vector<std::size_t>(
                                    KvShape::regions, long_prompt_pages * KvShape::local_page))});
    const Memory memory = node.register_memory(moved_.split(local()));
    if (description_ == Description::pages) {
      batch_ = moved_.describe(memory, it.kv);
    } else {
      batch_.add(memory, it.kv, KvShape::shape.size, workload().local, workload().remote);
    }
  }

  Duration run(Operation operation, std::uint64_t iterations) override {
    const Opened& it = opened_.value();
    if (operation == Operation::get) return timed(iterations, [&] { it.ep.get(batch_).wait(); });
    if (operation == Operation::put) return timed(iterations, [&] { it.ep.put(batch_).wait(); });
    Duration total{};
    for (std::uint64_t i = 0; i < iterations; ++i) {
      Request<> put;
      total += timed(1, [&] { put = it.ep.put(prompt_.describe(it.own_prompt, it.prompt)); });
      put.cancel();
      put.wait_for(Duration::max());
      if (put.status() != errc::cancelled) put.wait();
    }
    return total;
  }

  /// The long prompt is cancelled, so the short one shows that its pages are described rightly.
  void verify(Operation operation) override {
    if (operation == Operation::post) run(Operation::put, 1);
    ForkedContender::verify(operation);
  }

  std::string note() const override { return std::string(to_string(opened_.value().kv.path())); }

 private:
  struct Opened {
    Endpoint ep;
    RemoteSegment kv;
    RemoteSegment prompt;
    Memory own_prompt;
  };

  NodeOptions options(const char* name) const {
    return {.name = name,
            .rendezvous = store_.url(),
            .transports = setup_ == Setup::tcp ? "tcp" : "shm",
            .devices = "lo"};
  }

  const KvShape moved_{moved_pages};
  const KvShape prompt_{long_prompt_pages};
  ScratchStore store_;
  Setup setup_;
  Description description_;
  std::optional<Opened> opened_;
  Batch batch_;
};

class UnusedGrants final : public Contender {
 public:
  void connect() override {
    segment_ = Node({.rendezvous = "none", .transports = "shm"}).allocate("kv", 4096);
  }

  double take_turn(Operation /*operation*/, const Budget& budget) override {
    return mean_seconds(budget, [&](std::uint64_t count) {
      const Deadline start = Clock::now();
      for (std::uint64_t i = 0; i < count; ++i) segment_.grant().revoke().wait();
      return Clock::now() - start;
    });
  }

 private:
  Segment segment_;
};

}  // namespace

Workload kv_workload() {
  const KvShape kv(moved_pages);
  std::vector<std::uint64_t> local;
  std::vector<std::uint64_t> remote;
  for (std::uint64_t region = 0; region < KvShape::regions; ++region) {
    for (std::size_t page = 0; page < moved_pages; ++page) {
      for (std::uint64_t row = 0; row < KvShape::shape.rows; ++row) {
        local.push_back(region * kv.region_size + kv.local[page] * KvShape::local_page +
                        row * KvShape::shape.size);
        remote.push_back(region * kv.region_size + kv.remote[page] * KvShape::remote_page +
                         KvShape::offset + row * KvShape::pitch);
      }
    }
  }
  return {KvShape::shape.size, KvShape::regions * kv.region_size, local, remote};
}

std::unique_ptr<Contender> make_kv(Setup setup, Description description) {
  return std::make_unique<KvContender>(setup, description);
}

std::unique_ptr<Contender> make_unused_grants() { return std::make_unique<UnusedGrants>(); }

}  // namespace farpoint::tools
