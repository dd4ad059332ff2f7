// KV-cache transfer as a serving engine does it. A decode server gives a prefill worker the pages
// of a prompt and a grant, and the worker writes each layer into them as soon as it has computed
// it.
//
//   kv_cache decode 40 &    # serves 40 requests
//   kv_cache prefill 10     # dies in its 10th
//   kv_cache prefill        # takes its place
//
// Every fifth prompt stalls halfway. Its user aborts it and asks something else, which gets the
// same pages. The worker then wakes up and writes the rest of the old prompt, which must not land.

#include <algorithm>
#include <csignal>
#include <deque>
#include <farpoint/farpoint.hpp>
#include <iostream>
#include <map>
#include <numeric>
#include <random>
#include <sstream>

namespace fp = farpoint;
using namespace std::chrono_literals;
using Pages = std::vector<std::uint64_t>;

constexpr std::size_t layers = 32;  // Each has one region for K and one for V.
constexpr std::size_t page_tokens = 16;
constexpr std::size_t head_bytes = 128;

/// The attention heads that a node holds. A page has a row for each token, with all those heads.
struct Heads {
  static Heads of(const fp::RemoteSegment& kv) {
    Heads heads;
    std::istringstream(kv.metadata()) >> heads.first >> heads.count;
    return heads;
  }
  std::string text() const { return std::to_string(first) + ' ' + std::to_string(count); }
  std::size_t row_bytes() const { return count * head_bytes; }

  std::size_t first = 0;
  std::size_t count = 0;
};

/// What decode asks of prefill, in a notification. One with no pages tells the worker to stop.
struct Order {
  static Order parse(const std::string& text) {
    Order order;
    std::istringstream in(text);
    in >> order.prompt >> order.grant;
    for (std::uint64_t page = 0; in >> page;) order.pages.push_back(page);
    return order;
  }
  std::string text() const {
    std::string all = std::to_string(prompt) + ' ' + std::to_string(grant);
    for (const std::uint64_t page : pages) all += ' ' + std::to_string(page);
    return all;
  }
  bool stalls() const { return prompt % 5 == 4; }

  std::size_t prompt = 0;
  std::uint64_t grant = 0;
  Pages pages{};
};

/// A paged KV cache in one segment. An engine that has its own tensors calls `expose` instead.
class Pool {
 public:
  Pool(const fp::Node& node, Heads its_heads, std::size_t pages)
      : heads(its_heads),
        kv(node.allocate("kv", std::vector(2 * layers, pages * page_tokens * heads.row_bytes()),
                         {.metadata = heads.text()})),
        free_(pages) {
    std::iota(free_.begin(), free_.end(), 0);
  }

  Pages take(std::size_t count) {
    std::ranges::shuffle(free_, random_);
    Pages taken(free_.end() - static_cast<std::ptrdiff_t>(count), free_.end());
    free_.resize(free_.size() - count);
    return taken;
  }
  void give_back(const Pages& pages) { free_.insert(free_.end(), pages.begin(), pages.end()); }

  /// Calls `use(bytes, value)` for each head of each token. `value` stands in for the model's
  /// output.
  template <class Use>
  void for_each_head(std::size_t prompt, std::size_t layer, const Pages& pages, Use use) const {
    for (const std::size_t region : {2 * layer, 2 * layer + 1}) {
      for (std::size_t token = 0; token < pages.size() * page_tokens; ++token) {
        const std::size_t row = pages[token / page_tokens] * page_tokens + token % page_tokens;
        const auto bytes = kv.regions()[region].subspan(row * heads.row_bytes());
        for (std::size_t head = 0; head < heads.count; ++head) {
          const std::size_t value = prompt + 3 * region + 7 * token + 31 * (heads.first + head);
          use(bytes.subspan(head * head_bytes, head_bytes), static_cast<std::byte>(value % 251));
        }
      }
    }
  }

  const Heads heads;
  const fp::Segment kv;

 private:
  Pages free_;
  std::minstd_rand random_{std::random_device()()};
};

class Prefill {
 public:
  void serve(std::size_t fatal_request) {
    Order order = next_order();
    decode_ = node_.connect("decode").wait();
    kv_ = decode_.open("kv").wait();
    for (std::size_t served = 1; !order.pages.empty(); order = next_order(), ++served) {
      if (served == fatal_request) {
        send(order, 0, layers / 4);
        std::raise(SIGKILL);
      }
      if (order.stalls()) {
        send(order, 0, layers / 2);
        stalled_.emplace(order.pages, order);
        continue;
      }
      send(order, 0, layers - 1);
      // This is the worst moment to wake up: the old prompt would now overwrite the new one.
      if (const auto late = stalled_.extract(order.pages)) send(late.mapped(), layers / 2, layers);
      send(order, layers - 1, layers);
    }
    std::cout << "decode refused " << refused_ << " late layers\n";
    node_.close().wait();
  }

 private:
  Order next_order() const { return Order::parse(node_.next_notification().wait().payload); }

  /// Computes the layers from `first` up to `end`. Each travels while the next is computed.
  void send(const Order& order, std::size_t first, std::size_t end) {
    const Heads theirs = Heads::of(kv_);
    const Pages own = pool_.take(order.pages.size());
    for (std::size_t layer = first; layer < end; ++layer) {
      pool_.for_each_head(order.prompt, layer, own,
                          [](auto bytes, std::byte value) { std::ranges::fill(bytes, value); });
      // Decode holds only some of the heads, so its rows are cut out of the wider ones here.
      fp::Batch batch;
      batch.add_pages(pool_.kv, kv_,
                      {.size = theirs.row_bytes(),
                       .rows = page_tokens,
                       .first_region = 2 * layer,
                       .regions = 2},
                      {.indices = own,
                       .offset = (theirs.first - pool_.heads.first) * head_bytes,
                       .pitch = pool_.heads.row_bytes()},
                      {.indices = order.pages});
      queue_.add(decode_.put(batch, {.grant = order.grant}), layer);
    }
    while (queue_.size() != 0) {
      for (const fp::Completion& done : queue_.wait()) {
        if (done.status == fp::errc::withdrawn) {
          ++refused_;
        } else if (done.error) {
          throw fp::Error(*done.error);
        }
      }
    }
    pool_.give_back(own);
  }

  fp::Node node_{{.name = "prefill"}};
  Pool pool_{node_, {.first = 0, .count = 4}, 8};
  fp::Queue queue_ = node_.queue();
  fp::Endpoint decode_;
  fp::RemoteSegment kv_;
  std::map<Pages, Order> stalled_;
  int refused_ = 0;
};

class Decode {
 public:
  void serve(std::size_t prompts) {
    for (std::size_t prompt = 0; prompt < prompts; ++prompt) waiting_.push_back({prompt});
    queue_.add(node_.connect("prefill"), connection);
    while (!waiting_.empty() || !running_.empty()) {
      if (worker_ && worker_->status()) lose_worker();
      while (worker_ && !waiting_.empty() && running_.size() < 4) admit();
      // A real server would run a step of its model here, and then call `poll`.
      for (const fp::Completion& done : queue_.wait(10ms)) on_completion(done);
    }
    while (!worker_) on_completion(queue_.wait().front());
    worker_.value().notify(Order().text()).wait();
    std::cout << "decoded " << decoded_ << " requests, aborted " << aborted_ << ", and lost "
              << losses_ << " worker\n";
    node_.close().wait();
  }

 private:
  /// A job has one request in the queue at a time, under its grant's id: `landed`, then `revoke`.
  struct Job {
    Order order;
    fp::Grant grant;
    bool revoking = false;
    bool landed = false;
  };
  static constexpr std::uint64_t connection = 0;  // No grant has this id.

  void admit() {
    Job job{waiting_.front(), pool_.kv.grant()};
    waiting_.pop_front();
    Order& order = job.order;
    if (order.pages.empty()) order.pages = pool_.take(1 + order.prompt % 6);
    order.grant = job.grant.id();
    // If the notification fails, so does the endpoint, and `lose_worker` handles that.
    worker_.value().notify(order.text()).then([](auto) {});
    queue_.add(job.grant.landed(order.stalls() ? layers / 2 : layers), order.grant);
    running_.emplace(order.grant, job);
  }

  void lose_worker() {
    ++losses_;
    worker_.reset();
    for (const auto& [id, job] : running_) {
      if (!job.revoking) queue_.cancel(id);
    }
    queue_.add(node_.connect("prefill"), connection);
  }

  void on_completion(const fp::Completion& done) {
    if (done.id == connection) {
      if (done.status == fp::errc::peer_lost)
        return queue_.add(node_.connect("prefill"), connection);
      worker_ = done.value<fp::Endpoint>();
      return;
    }
    if (done.error && done.status != fp::errc::cancelled) throw fp::Error(*done.error);
    Job& job = running_.at(done.id);
    if (!std::exchange(job.revoking, true)) {
      job.landed = !done.error;
      return queue_.add(job.grant.revoke(), done.id);
    }
    // No byte under the grant can land any more, whether its worker is busy, stalled or dead.
    if (!job.landed) {
      waiting_.push_front(job.order);
    } else if (job.order.stalls()) {
      ++aborted_;
      waiting_.push_front({.prompt = job.order.prompt + 1001, .pages = job.order.pages});
    } else {
      decode(job.order);
    }
    running_.erase(done.id);
  }

  void decode(const Order& order) {
    for (std::size_t layer = 0; layer < layers; ++layer) {
      pool_.for_each_head(order.prompt, layer, order.pages, [](auto bytes, std::byte value) {
        if (std::ranges::count(bytes, value) != std::ssize(bytes))
          throw std::runtime_error("a wrong page");
      });
    }
    pool_.give_back(order.pages);
    ++decoded_;
  }

  fp::Node node_{{.name = "decode"}};
  Pool pool_{node_, {.first = 2, .count = 2}, 24};  // The second of two tensor-parallel ranks.
  fp::Queue queue_ = node_.queue();
  std::optional<fp::Endpoint> worker_;
  std::deque<Order> waiting_;
  std::map<std::uint64_t, Job> running_;
  int decoded_ = 0;
  int aborted_ = 0;
  int losses_ = 0;
};

int main(int argc, char** argv) try {
  const std::string role = argc > 1 ? argv[1] : "";
  const std::size_t number = argc > 2 ? std::stoul(argv[2]) : 0;
  if (role == "prefill") {
    Prefill().serve(number);
  } else if (role == "decode" && number > 0) {
    Decode().serve(number);
  } else {
    throw std::runtime_error("usage: kv_cache decode REQUESTS | kv_cache prefill [FATAL_REQUEST]");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
