// The real protocol of three members, on in-memory links and fake clocks, in one thread. A schedule
// takes seeded steps: accesses, deliveries in any order between links, pauses, broken links and
// deaths. After each step it checks that every access takes effect at one instant, which with a
// handle's write buffer is the memory model of docs/global.md.
#pragma once

#include <deque>
#include <random>

#include "global/protocol.hpp"

namespace farpoint::global::detail {

class Schedule {
 public:
  enum class Fault { none, dropped_invalidation };
  using Events = std::map<std::string, unsigned>;

  /// `events` counts what has happened, to show that the schedules reach it.
  Schedule(unsigned seed, Fault fault, Events& events);

  /// Returns the first promise that was broken, or nothing.
  std::string run();

 private:
  static constexpr Member members = 3;
  static constexpr std::uint64_t blocks = 6;  // Twice this is more than a cache holds.
  static constexpr std::uint64_t lines = 3;
  static constexpr Layout layout{4096};
  static constexpr Duration timeout = std::chrono::milliseconds(700);

  struct Process final : Network {
    Process(Schedule& its_schedule, Member its_number);
    Duration now() const override;
    void send_request(Member home, Bytes frame) override;
    void send_answer(Member caller, Bytes frame) override;
    void start_put(Member home, std::shared_ptr<Call> call) override;
    void cut_link_to(Member home, const Error& why) override;
    void cut_link_from(Member caller) override;
    unsigned end_mappings_of(Member /*member*/) override { return 0; }
    std::byte* segment() { return reinterpret_cast<std::byte*>(memory.data()); }

    Schedule& schedule;
    const Member number;
    const Duration epoch;
    const int drift;  // In parts of 10,000.
    std::vector<std::uint64_t> memory = std::vector<std::uint64_t>(layout.size() / 8);
    EventLoop loop;
    std::shared_ptr<Protocol> protocol;
    bool paused = false;
    std::optional<Duration> died;
  };

  /// Each end notices by itself that it has broken.
  struct Wire {
    std::deque<std::string> requests;
    std::deque<std::string> answers;
    std::deque<std::shared_ptr<Call>> puts;
    std::deque<std::shared_ptr<Call>> landed;
    bool broken = false;
    bool caller_up = true;
    bool home_up = true;
  };

  struct Access {
    Member caller;
    Member home;
    std::shared_ptr<Call> call;
    int posted_at;
    std::uint64_t fetched = 0;
    int ended_at = INT_MAX;
    int replaced_at = INT_MAX;  // When the word that it wrote was seen to hold something else.
    bool holds_lock = false;
    bool holds_block = false;
  };

  unsigned pick(unsigned count) { return random_() % count; }
  Process& process(Member member) { return processes_[member - 1]; }
  Wire& wire(Member caller, Member home) { return wires_[caller - 1][home - 1]; }
  bool runs(Member member) { return !process(member).paused && !process(member).died; }
  void expect(bool holds, const char* promise);

  void step();
  void fault(Member a, Member b);
  Access& post(Member caller, Member home, const Message& request);
  void write(Member caller, Member home);
  void use_locks(Member caller, Member home);
  void unlock(Access& lock);
  void use_heap(Member caller, Member home);
  void free(Access& allocation);
  bool deliver_request(Member caller, Member home);
  bool deliver_answer(Member caller, Member home);
  bool mend(Member a, Member b);
  void advance(Duration time);
  void finish();

  void check();
  void check_word(Member home, std::uint64_t block);
  void check_ended(Access& access);
  void check_heap(Access& access);

  std::mt19937 random_;
  const Fault fault_;
  Events& events_;
  Duration now_{};
  int step_ = 0;
  std::string broken_;
  std::deque<Process> processes_;
  std::array<std::array<Wire, members>, members> wires_;
  /// A write stores its own index here, plus one.
  std::deque<Access> accesses_;
  std::array<std::array<std::uint64_t, blocks>, members> last_seen_{};
  std::uint64_t expelled_ = 0;
};

}  // namespace farpoint::global::detail
