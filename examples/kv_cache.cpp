// KV-cache transfer as LLM servers do it. A decode server hands requests to a prefill worker, which
// computes their pages in all layers and either pushes them or lets decode pull them.
//
//   kv_cache decode 40 &    # serves 40 requests
//   kv_cache prefill 10     # dies in its 10th
//   kv_cache prefill        # takes its place

#include <algorithm>
#include <csignal>
#include <deque>
#include <farpoint/farpoint.hpp>
#include <iostream>
#include <map>
#include <numeric>
#include <random>
#include <sstream>
#include <thread>

namespace fp = farpoint;
using Pages = std::vector<std::uint64_t>;

/// The shape of a node's page pool. Peers read it from the node's metadata, because the two sides
/// have different numbers of pages.
struct Layout {
  static Layout of(const fp::Peer& peer) {
    Layout layout;
    std::istringstream(peer.metadata) >> layout.layers >> layout.pages >> layout.page_size;
    return layout;
  }
  std::string text() const {
    return std::to_string(layers) + ' ' + std::to_string(pages) + ' ' + std::to_string(page_size);
  }
  std::uint64_t bytes() const { return 2 * layers * pages * page_size; }
  /// Returns the offsets of the chosen pages in the K and V halves of every layer.
  Pages offsets(const Pages& chosen) const {
    Pages all;
    for (std::uint64_t half = 0; half < 2 * layers; ++half) {
      for (const std::uint64_t page : chosen) all.push_back((half * pages + page) * page_size);
    }
    return all;
  }

  std::uint64_t layers = 80;
  std::uint64_t pages = 0;
  std::uint64_t page_size = 4096;
};

/// The payload of a notification: a verb, the id of one attempt, the prompt and the sender's pages.
struct Note {
  static Note parse(const std::string& text) {
    Note note;
    std::istringstream in(text);
    in >> note.verb >> note.ticket >> note.prompt;
    for (std::uint64_t page = 0; in >> page;) note.pages.push_back(page);
    return note;
  }
  std::string text() const {
    std::string all = verb + ' ' + std::to_string(ticket) + ' ' + std::to_string(prompt);
    for (const std::uint64_t page : pages) all += ' ' + std::to_string(page);
    return all;
  }

  std::string verb;
  int ticket = 0;
  int prompt = 0;
  Pages pages{};
};

/// A node with a paged pool.
struct Server {
  Server(const std::string& name, std::uint64_t pages)
      : layout{.pages = pages},
        node({.name = name, .metadata = layout.text()}),
        pool(node.allocate("kv", layout.bytes())),
        memory(node.register_memory(pool.bytes())),
        free(pages) {
    std::iota(free.begin(), free.end(), 0);
  }

  Pages take(std::size_t count) {
    std::ranges::shuffle(free, random);
    Pages taken(free.end() - static_cast<std::ptrdiff_t>(count), free.end());
    free.resize(free.size() - count);
    return taken;
  }
  void give_back(const Pages& pages) { free.insert(free.end(), pages.begin(), pages.end()); }

  fp::Batch batch(const Pages& own, const fp::Endpoint& peer, const fp::RemoteSegment& kv,
                  const Pages& theirs) const {
    fp::Batch blocks;
    blocks.add(memory, kv, layout.page_size, layout.offsets(own),
               Layout::of(peer.peer()).offsets(theirs));
    return blocks;
  }

  /// Calls `use(page, value)` for each page. `value` stands in for the model's output for that
  /// page.
  template <class Use>
  void for_each_page(int prompt, const Pages& pages, Use use) const {
    for (int value = prompt; const std::uint64_t offset : layout.offsets(pages))
      use(pool.bytes().subspan(offset, layout.page_size), static_cast<std::byte>(value++ % 251));
  }

  Layout layout;
  fp::Node node;
  fp::Segment pool;
  fp::Memory memory;
  Pages free;
  std::minstd_rand random{std::random_device()()};
};

void prefill(int fatal_request) {
  Server self("prefill", 48);
  const auto next_note = [&] { return Note::parse(self.node.next_notification().wait().payload); };
  Note note = next_note();
  const fp::Endpoint decode = self.node.connect("decode").wait();
  const fp::RemoteSegment kv = decode.open("kv").wait();
  for (int requests = 0; note.verb != "stop"; note = next_note()) {
    if (note.verb == "pulled") {
      self.give_back(note.pages);
      continue;
    }
    const Pages own = self.take(note.pages.size());
    self.for_each_page(note.prompt, own,
                       [](auto page, std::byte value) { std::ranges::fill(page, value); });
    if (++requests == fatal_request) std::raise(SIGKILL);
    if (note.verb == "push") {
      const std::string pushed = Note{"pushed", note.ticket}.text();
      decode.put(self.batch(own, decode, kv, note.pages), {.notify = pushed}).wait();
      self.give_back(own);
    } else {
      decode.notify(Note{"ready", note.ticket, note.prompt, own}.text());
    }
  }
}

/// The decode server. Each `step` handles completed requests and posts new ones, without blocking.
class Scheduler {
 public:
  explicit Scheduler(int prompts) : waiting_(prompts) {
    std::iota(waiting_.begin(), waiting_.end(), 0);
  }

  bool finished() const { return waiting_.empty() && running_.empty(); }

  void step() {
    if (!has_worker()) return;
    while (!waiting_.empty() && running_.size() < 4) admit();
    for (; next_note_.done(); next_note_ = self_.node.next_notification())
      on_note(Note::parse(next_note_.wait().payload));
    // A pull fails only if the worker is lost, which the next step handles.
    for (auto entry = running_.begin(); entry != running_.end();) {
      const Job& job = entry->second;
      const bool arrived = job.pushed || (job.pull.valid() && !job.pull.status());
      if (arrived) decode(job);
      entry = arrived ? running_.erase(entry) : std::next(entry);
    }
  }

  void stop() const {
    worker_.notify("stop").wait();
    std::cout << "decoded " << decoded_ << " requests, and lost " << losses_ << " worker\n";
  }

 private:
  struct Job {
    int prompt;
    Pages pages;
    bool pushed = false;
    fp::Request<> pull{};
  };

  bool has_worker() {
    try {
      if (disconnecting_.valid() && disconnecting_.done()) requeue();
      if (connecting_.valid() && connecting_.done()) {
        worker_ = std::exchange(connecting_, {}).wait();
        opening_ = worker_.open("kv");
      }
      if (opening_.valid() && opening_.done()) kv_ = std::exchange(opening_, {}).wait();
      if (disconnecting_.valid() || connecting_.valid() || opening_.valid()) return false;
      if (!worker_.status()) return true;
    } catch (const fp::Error& error) {
      if (error.code() != fp::errc::peer_lost) throw;
    }
    ++losses_;
    // Once this completes, no write of the dead worker can arrive, so its pages can be reused.
    disconnecting_ = self_.node.disconnect("prefill");
    return false;
  }

  void requeue() {
    for (auto& [ticket, job] : running_) {
      if (job.pull.valid() && job.pull.status() == std::errc::operation_in_progress) return;
    }
    std::exchange(disconnecting_, {}).wait();
    for (const auto& [ticket, job] : std::exchange(running_, {})) {
      self_.give_back(job.pages);
      waiting_.push_front(job.prompt);
    }
    connecting_ = self_.node.connect("prefill");
  }

  void admit() {
    const int prompt = waiting_.front();
    waiting_.pop_front();
    const Pages pages = self_.take(1 + prompt % 6);
    running_.emplace(++tickets_, Job{prompt, pages});
    // If the notification fails, the endpoint fails too, and `has_worker` handles that.
    worker_.notify(Note{prompt % 2 == 0 ? "push" : "offer", tickets_, prompt, pages}.text())
        .then([](auto) {});
  }

  void on_note(const Note& note) {
    const auto found = running_.find(note.ticket);
    if (found == running_.end()) return;  // The note belongs to an attempt of a lost worker.
    Job& job = found->second;
    job.pushed = note.verb == "pushed";
    if (job.pushed) return;
    const std::string pulled = Note{"pulled", note.ticket, note.prompt, note.pages}.text();
    job.pull = worker_.get(self_.batch(job.pages, worker_, kv_, note.pages), {.notify = pulled});
  }

  void decode(const Job& job) {
    self_.for_each_page(job.prompt, job.pages, [](auto page, std::byte value) {
      if (std::ranges::count(page, value) != std::ssize(page))
        throw std::runtime_error("a wrong page");
    });
    self_.give_back(job.pages);
    ++decoded_;
  }

  Server self_{"decode", 32};
  std::deque<int> waiting_;
  std::map<int, Job> running_;  // By ticket.
  fp::Request<> disconnecting_;
  fp::Request<fp::Endpoint> connecting_ = self_.node.connect("prefill");
  fp::Request<fp::RemoteSegment> opening_;
  fp::Request<fp::Notification> next_note_ = self_.node.next_notification();
  fp::Endpoint worker_;
  fp::RemoteSegment kv_;
  int tickets_ = 0;
  int decoded_ = 0;
  int losses_ = 0;
};

int main(int argc, char** argv) try {
  const std::string role = argc > 1 ? argv[1] : "";
  const int number = argc > 2 ? std::stoi(argv[2]) : 0;
  if (role == "prefill") {
    prefill(number);
  } else if (role == "decode" && number > 0) {
    Scheduler scheduler(number);
    // A real server would run a step of its model between two of these steps.
    for (; !scheduler.finished(); std::this_thread::yield()) scheduler.step();
    scheduler.stop();
  } else {
    throw std::runtime_error("usage: kv_cache decode REQUESTS | kv_cache prefill [FATAL_REQUEST]");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
