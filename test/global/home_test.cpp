// One home on a clock that the test sets, for moments that real processes cannot be stopped at.

#include "global/home.hpp"

#include "global/allocator.hpp"
#include "support/test.hpp"

namespace farpoint::global::detail {
namespace {

using namespace std::chrono_literals;

/// The home of member 1, with sessions from members 2 and 3.
struct LoneHome final : Network {
  LoneHome() {
    for (const Member caller : {2, 3}) ask(caller, {.verb = Verb::hello});
  }

  /// Returns what the home then says to that caller.
  std::vector<Message> ask(Member caller, const Message& request, Bytes data = {}) {
    Outgoing frames;
    std::ranges::copy(data, frames.add(request, data.size()));
    home.receive(caller, farpoint::detail::bytes_of_text(frames.take().front()));
    return said_to(caller);
  }
  std::vector<Message> said_to(Member caller) {
    home.settle();
    std::vector<Message> messages;
    for (const std::string& frame : home.outgoing(caller).take()) {
      for_each_message(farpoint::detail::bytes_of_text(frame),
                       [&](const Message& message, Bytes) { messages.push_back(message); });
    }
    return messages;
  }
  std::byte* segment() { return reinterpret_cast<std::byte*>(memory.data()); }

  Duration now() const override {
    if (after_reading_clock) after_reading_clock();
    return time;
  }
  void send_request(Member, Bytes) override {}
  void send_answer(Member, Bytes) override {}
  void start_put(Member, std::shared_ptr<Call>) override {}
  void cut_link_to(Member, const Error&) override {}
  unsigned end_mappings_of(Member) override { return 0; }
  void cut_link_from(Member) override {}

  static constexpr Layout layout{4096};
  Duration time = 1s;
  std::function<void()> after_reading_clock;
  std::vector<std::uint64_t> memory = std::vector<std::uint64_t>(layout.size() / 8);
  Home home{*this, segment(), layout, 3};
};

TEST_CASE("no write through a mapping passes one whose deadline the home has checked", "[global]") {
  LoneHome it;
  const Verb verb = GENERATE(Verb::write, Verb::atomic);
  const BlockWord block(it.segment(), LoneHome::layout, 0);
  // If the home is stopped after it has last read its clock, the write is reported as failed.
  bool passed = false;
  it.after_reading_clock = [&] {
    if (it.memory[0] == 0) passed = block.write_if_uncached([] {});
  };
  const std::uint64_t value = 7;
  it.ask(2,
         {.verb = verb,
          .flag = static_cast<std::uint8_t>(AtomicOp::swap),
          .id = 1,
          .count = 8,
          .value = value,
          .time = 2s},
         farpoint::detail::bytes_of(value));
  CHECK(it.memory[0] == value);
  CHECK_FALSE(passed);
  CHECK(block.write_if_uncached([] {}));
}

TEST_CASE("a block that is resized late takes nothing from a later one", "[global]") {
  LoneHome it;
  const Allocator mapped(it.segment(), LoneHome::layout);
  auto ask = [&, id = std::uint64_t{0}](Message request) mutable {
    request.id = ++id;
    request.time = 2s;
    return it.ask(2, request).at(0);
  };
  REQUIRE(mapped.apply(heap_request(HeapOp::allocate, 0, 8)) == 8);
  bool waits_for_home = false;
  it.after_reading_clock = [&] {
    waits_for_home |= !mapped.apply(heap_request(HeapOp::measure, 0));
  };
  CHECK(ask(heap_request(HeapOp::shrink, 0, 4)).value == 8);
  CHECK(waits_for_home);

  it.time = 2s;
  CHECK(static_cast<errc>(ask(heap_request(HeapOp::shrink, 0, 2)).code) == errc::timed_out);
  REQUIRE(ask(heap_request(HeapOp::allocate, 4, 2)).value == 2);
  CHECK(mapped.apply(heap_request(HeapOp::free, 0)) == 4);
  CHECK(ask(heap_request(HeapOp::extend, 0, 6, 4)).value == 0);
  CHECK(it.memory[LoneHome::layout.used(0) / 8] == 0);
}

TEST_CASE("a write that waits for a sharer past its deadline is refused then", "[global]") {
  LoneHome it;
  REQUIRE(it.ask(3, {.verb = Verb::fetch, .flag = 1, .id = 1, .count = 8}).at(0).flag == 1);
  const std::uint64_t value = 7;
  const Message write{.verb = Verb::write, .id = 1, .count = 8, .time = it.time + lease_time / 2};
  CHECK(it.ask(2, write, farpoint::detail::bytes_of(value)).empty());
  REQUIRE(it.home.next_deadline() == write.time);
  it.time = write.time;
  it.home.time_passed();
  const std::vector<Message> answers = it.said_to(2);
  REQUIRE(answers.size() == 1);
  CHECK(static_cast<errc>(answers[0].code) == errc::timed_out);

  it.time += lease_time;
  it.home.time_passed();
  CHECK(it.said_to(2).empty());
  CHECK(it.memory[0] == 0);
}

}  // namespace
}  // namespace farpoint::global::detail
