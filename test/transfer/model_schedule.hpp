#pragma once

#include <random>

#include "transfer/model.hpp"
#include "transfer/simulation.hpp"

namespace farpoint::detail {

inline constexpr int max_operations = 14;
inline constexpr int steps_per_schedule = 70;
// Each operation has a slot of its own in both segments, so its effect can be told from any
// other.
inline constexpr std::size_t slot_size = 4096;
inline constexpr std::size_t segment_size = max_operations * slot_size;
inline constexpr std::size_t long_message = eager_message_size + 100;
// A buffer is filled with this when its request ends. No data contains it, nor a zero.
inline constexpr int poison = 0xff;
inline constexpr int never = INT_MAX;

inline bool same(const void* a, const void* b, std::size_t size) {
  return std::memcmp(a, b, size) == 0;
}

/// One seeded run of the model. model.cpp takes its steps, and model_checks.cpp judges them.
class Model::Schedule {
 public:
  Schedule(Model& model, unsigned seed);
  std::string run();

 private:
  using Kind = Operation::Kind;

  /// An operation, and what the model knows of it. Times count posts, ends and observations.
  struct Posted : OperationOf<std::uint64_t> {
    using OperationOf::OperationOf;
    void on_finish() override { schedule->ended(*this); }
    std::error_code code() const { return error() ? error()->code() : std::error_code(); }

    Schedule* schedule = nullptr;
    int id = 0;
    int endpoint = 0;
    const std::byte* data = nullptr;  // What it moves, and what its notification says.
    std::size_t size = 0;
    std::string buffer;
    std::vector<int> segments;  // Its blocks lie in these, `size` bytes in each.
    std::string when_revoked;   // Its block, when its grant was released.
    std::size_t notification_size = 0;
    bool invalid = false;
    bool cancelled = false;
    bool waited_for_all = false;
    int arrivals = 0;
    Deadline posted_time;
    int posted_at = 0;
    int ended_at = never;
    int seen_at = never;  // When the program learned of its outcome, directly or from a flush.
  };
  struct PendingReceive {
    std::shared_ptr<Result<Message>> state;
    std::unique_ptr<std::array<std::byte, long_message>> buffer;
  };

  unsigned pick(unsigned count) { return random_() % count; }
  Simulation::Options pick_options();
  void expect(bool holds, const char* promise, const Posted* operation = nullptr);
  void note(const char* step, int id = -1) { steps_.emplace_back(step, id); }
  std::byte* slot(const Posted& operation, int segment) const {
    return segment_bytes_[segment] + operation.id * slot_size;
  }
  /// Calls `visit` for the operations that were posted before this one on its Endpoint.
  template <class Visit>
  void for_earlier(const Posted& operation, Visit visit) {
    for (int id = 0; id < operation.id; ++id) {
      if (posted_[id]->endpoint == operation.endpoint) visit(*posted_[id]);
    }
  }

  void step();
  void fault();
  void post();
  void describe_transfer(Posted& operation);
  void grant_released(int segment);
  void observe(Posted& operation);
  void post_receive();
  void read_notifications();
  void collect_messages();
  void notice_stops();

  bool has_effect(const Posted& operation) const;
  bool is_complete(const Posted& operation) const;
  bool vouches_for(const Posted& sender, const Posted& transfer) const;
  bool stop_is_explained(const Posted& operation);
  bool failure_is_explained(const Posted& operation);
  void ended(Posted& operation);
  void check_finally(const Posted& operation);
  void finish();

  Model& model_;
  std::minstd_rand random_;
  const Simulation::Options options_ = pick_options();
  const bool reads_at_once_ = pick(2) == 0;
  const bool has_faults_ = pick(2) == 0;
  std::string memory_ = std::string(2 * segment_size, '\0');
  std::vector<std::shared_ptr<Posted>> posted_;
  std::vector<PendingReceive> receives_;
  std::vector<std::pair<const char*, int>> steps_;
  std::string broken_;
  int time_ = 0;
  Simulation sim_{options_};
  const Deadline began_ = sim_.now();

  std::array<std::shared_ptr<Export>, 2> segments_;
  std::array<std::byte*, 2> segment_bytes_{};
  std::array<std::shared_ptr<GrantState>, 2> grants_;  // One for each segment.
  std::array<std::shared_ptr<Import>, 2> imports_;
  std::array<std::string, 2> when_released_;
  std::shared_ptr<Link> link_;
  std::array<std::shared_ptr<EndpointState>, 2> endpoints_;
  std::shared_ptr<Result<Notification>> next_notification_;
  std::vector<std::pair<std::shared_ptr<Result<void>>, std::size_t>> node_flushes_;
  std::array<int, 2> last_notification_{-1, -1};
  std::array<int, 2> last_short_message_{-1, -1};
  bool link_was_broken_ = false;
};

}  // namespace farpoint::detail
