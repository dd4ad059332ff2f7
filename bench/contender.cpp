#include "contender.hpp"

namespace farpoint::tools {
namespace {

bool is_get(Operation operation) {
  return operation == Operation::get || operation == Operation::get_behind_puts;
}

}  // namespace

double mean_seconds(const Budget& budget, const std::function<Duration(std::uint64_t)>& run) {
  // Iterations are timed in groups of at least this length, so that reading the clock is
  // negligible.
  constexpr Duration shortest_group = std::chrono::microseconds(100);
  std::uint64_t group = 1;
  for (const Deadline end = deadline_after(budget.warm_up); Clock::now() < end;) {
    if (run(group) < shortest_group) group *= 2;
  }
  std::uint64_t done = 0;
  Duration total{};
  for (const Deadline end = deadline_after(budget.duration); done == 0 || Clock::now() < end;
       done += group) {
    total += run(group);
  }
  return seconds(total) / static_cast<double>(done);
}

void ForkedContender::tell_peer(PeerCommand what, Operation operation) const {
  channel().send(std::string{static_cast<char>(what), static_cast<char>(operation)});
  channel().receive();
}

double ForkedContender::take_turn(Operation operation, const Budget& budget) {
  begin_turn(operation);
  const double mean =
      mean_seconds(budget, [&](std::uint64_t count) { return run(operation, count); });
  end_turn();
  return mean;
}

void ForkedContender::prepare(Operation operation) {
  count_ = 0;
  if (is_get(operation)) {
    tell_peer(PeerCommand::load);
    Workload::clear(Side::local, local());
  } else {
    workload_.load(Side::local, local());
    tell_peer(PeerCommand::clear);
  }
}

void ForkedContender::verify(Operation operation) {
  workload_.check(Side::local, local());
  if (!is_get(operation) && operation != Operation::fetch_add &&
      operation != Operation::notify_and_back)
    tell_peer(PeerCommand::check);
}

void ForkedContender::serve(const Channel& parent, std::string_view greeting,
                            std::span<std::byte> memory,
                            const std::function<void(Operation)>& answer) const {
  parent.send(greeting);
  for (;;) {
    const std::string message = parent.receive();
    const auto what = static_cast<PeerCommand>(message.at(0));
    if (what == PeerCommand::load) workload_.load(Side::remote, memory);
    if (what == PeerCommand::clear) Workload::clear(Side::remote, memory);
    if (what == PeerCommand::check) workload_.check(Side::remote, memory);
    parent.send("");
    if (what == PeerCommand::begin_turn) answer(static_cast<Operation>(message.at(1)));
  }
}

}  // namespace farpoint::tools
