#include "contender.hpp"

namespace farpoint::tools {

double mean_seconds(const Budget& budget, const std::function<Duration(std::uint64_t)>& run) {
  // Long enough for the clock not to count.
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

void Paired::order(Order what, Operation operation) const {
  channel().send(std::string{static_cast<char>(what), static_cast<char>(operation)});
  channel().receive();
}

double Paired::take_turn(Operation operation, const Budget& budget) {
  begin_turn(operation);
  const double mean =
      mean_seconds(budget, [&](std::uint64_t count) { return run(operation, count); });
  end_turn();
  return mean;
}

void Paired::prepare(Operation operation) {
  count_ = 0;
  if (operation == Operation::get) {
    order(Order::load);
    Workload::scrub(Side::local, local());
  } else {
    workload_.load(Side::local, local());
    order(Order::scrub);
  }
}

void Paired::verify(Operation operation) {
  workload_.check(Side::local, local());
  if (operation != Operation::get && operation != Operation::fetch_add) order(Order::check);
}

void Paired::serve(const Channel& parent, std::string_view greeting, std::span<std::byte> memory,
                   const std::function<void(Operation)>& answer) const {
  parent.send(greeting);
  for (;;) {
    const std::string message = parent.receive();
    const auto what = static_cast<Order>(message.at(0));
    if (what == Order::load) workload_.load(Side::remote, memory);
    if (what == Order::scrub) Workload::scrub(Side::remote, memory);
    if (what == Order::check) workload_.check(Side::remote, memory);
    parent.send("");
    if (what == Order::begin_turn) answer(static_cast<Operation>(message.at(1)));
  }
}

}  // namespace farpoint::tools
