#include "measure/contender.hpp"

namespace farpoint::tools {

void Contender::order(Order what, Operation operation) const {
  channel().send(std::string{static_cast<char>(what), static_cast<char>(operation)});
  channel().receive();
}

void Contender::begin_turn(Operation operation) const { order(Order::begin_turn, operation); }

void Contender::end_turn() const { order(Order::end_turn); }

void Contender::prepare(Operation operation) const {
  if (operation == Operation::get) {
    order(Order::load);
    scrub_local();
  } else {
    workload_.load(Side::local, local());
    order(Order::scrub);
  }
}

void Contender::verify(Operation operation) const {
  workload_.check(Side::local, local());
  if (operation != Operation::get) order(Order::check);
}

void Contender::serve(const Channel& parent, std::string_view greeting, std::span<std::byte> memory,
                      const std::function<void(Operation)>& take_turn) const {
  parent.send(greeting);
  for (;;) {
    const std::string message = parent.receive();
    const auto what = static_cast<Order>(message.at(0));
    if (what == Order::load) workload_.load(Side::remote, memory);
    if (what == Order::scrub) Workload::scrub(Side::remote, memory);
    if (what == Order::check) workload_.check(Side::remote, memory);
    parent.send("");
    if (what == Order::begin_turn) take_turn(static_cast<Operation>(message.at(1)));
  }
}

}  // namespace farpoint::tools
