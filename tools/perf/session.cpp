// The client gives each order, and the server answers it.

#include "perf/session.hpp"

#include <future>

#include "measure/peer_process.hpp"

namespace farpoint::tools::perf {
namespace {

using namespace std::chrono_literals;

constexpr int protocol = 1;
// The data is checked and the peer is heard between two bursts.
constexpr double burst_seconds = 0.25;
// Reading the clock takes about a hundredth of this.
constexpr double shortest_sample = 3e-6;

std::unique_ptr<Player> make_player(const Spec& spec, const Seat& seat) {
  return spec.on_node() ? make_node_player(spec, seat) : make_thin_player(spec, seat);
}

void on_each_thread(const Spec& spec, const Seat& seat, const std::function<void(unsigned)>& body) {
  if (spec.threads == 1) return body(0);
  std::exception_ptr first;
  const auto guarded = [&](unsigned thread) {
    try {
      pin(allowed_cpus());
      body(thread);
    } catch (...) {
      if (!seat.failed.exchange(true)) first = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> threads;
    for (unsigned i = 0; i < spec.threads; ++i) threads.emplace_back(guarded, i);
  }
  if (first) std::rethrow_exception(first);
}

class Leader {
 public:
  Leader(const Spec& spec, const Seat& seat)
      : spec_(spec), seat_(seat), player_(make_player(spec, seat)) {
    if (seat.control == nullptr) {
      player_->join(player_->greeting());
      return;
    }
    const Json answer =
        order({{"protocol", protocol}, {"flags", spec.flags}, {"greeting", player_->greeting()}});
    peer_cpus_ = answer.at("cpus").get<std::vector<int>>();
    player_->join(answer.at("greeting"));
  }

  Figures run(const std::function<void(const Figures&)>& progress) {
    // The first flush wires up, which no iteration should pay for.
    settle("flush", &Player::flush);
    const Duration warm_up_time = spec_.warm_up ? Duration::max() : 100ms;
    bursts(spec_.warm_up.value_or(spec_.on_node() ? UINT64_MAX : 10'000), warm_up_time, {});
    samplers_.assign(spec_.threads, {});
    const Duration time = spec_.iterations                  ? Duration::max()
                          : spec_.flags.contains("--sweep") ? 250ms
                                                            : 1s;
    Figures figures = bursts(spec_.iterations.value_or(UINT64_MAX), time, progress);
    settle("flush", &Player::flush);
    figures.way = player_->way();
    figures.cpus = spec_.threads > 1 ? allowed_cpus() : current_cpus();
    figures.peer_cpus = peer_cpus_;
    settle("close", &Player::close);
    if (seat_.control != nullptr) seat_.control->send({{"end", true}});
    return figures;
  }

 private:
  Json order(const Json& message) {
    if (seat_.control == nullptr) return {};
    seat_.control->send(message);
    player_->await_word();
    return seat_.control->receive();
  }

  void settle(const char* step, void (Player::*take)()) {
    if (seat_.control != nullptr) seat_.control->send({{step, true}});
    (*player_.*take)();
    if (seat_.control == nullptr) return;
    player_->await_word();
    seat_.control->receive();
  }

  /// Gives its time.
  double burst(std::uint64_t iterations, std::uint64_t group) {
    const auto seed = static_cast<std::uint32_t>(random_id());
    player_->prepare(seed);
    order({{"burst", iterations}, {"seed", seed}});
    on_each_thread(spec_, seat_, [&](unsigned thread) {
      samplers_[thread].start(group);
      player_->initiate(thread, iterations, samplers_[thread]);
      samplers_[thread].stop();
    });
    order({{"verify", true}});
    player_->verify(iterations);
    return seconds(std::ranges::max(samplers_, {}, &Sampler::ended).ended -
                   std::ranges::min(samplers_, {}, &Sampler::began).began);
  }

  /// Until either limit.
  Figures bursts(std::uint64_t wanted, Duration time,
                 const std::function<void(const Figures&)>& progress) {
    const bool ping_pong = spec_.test->shape == Test::Shape::ping_pong;
    Figures figures;
    figures.legs = ping_pong && seat_.control != nullptr ? 2 : 1;
    double total = 0;
    std::pair<double, std::uint64_t> reported;  // The time and the count at the last report.
    const auto sum_up = [&] {
      const auto per_message = [&](double spent, std::uint64_t count) {
        return spent / static_cast<double>(count) / figures.legs;
      };
      figures.mean = per_message(total, figures.iterations);
      figures.recent_mean =
          per_message(total - reported.first, figures.iterations - reported.second);
      figures.times = {};
      for (const Sampler& sampler : samplers_) figures.times.add(sampler.times);
      reported = {total, figures.iterations};
    };
    const Deadline end = deadline_after(time);
    for (bool more = wanted != 0; more;) {
      const double room = std::min(burst_seconds, seconds(end - Clock::now()));
      const auto fits = static_cast<std::uint64_t>(std::max(room / estimate_, 1.0));
      const std::uint64_t count =
          spec_.verify_each ? 1 : std::min({fits, 8 * longest_, wanted - figures.iterations});
      const auto group =
          ping_pong ? 1 : static_cast<std::uint64_t>(shortest_sample / estimate_) + 1;
      const double spent = burst(count, group);
      if (count >= longest_ || spent > burst_seconds / 4)
        estimate_ = spent / static_cast<double>(count);
      longest_ = std::max(longest_, count);
      total += spent;
      figures.iterations += count;
      figures.iterations_per_sample =
          std::max(figures.iterations_per_sample, std::min(group, count));
      more = figures.iterations < wanted && Clock::now() < end;
      if (!progress || (more && total - reported.first < 1)) continue;
      sum_up();
      if (more) progress(figures);
    }
    return figures;
  }

  const Spec& spec_;
  const Seat& seat_;
  std::unique_ptr<Player> player_;
  std::vector<int> peer_cpus_;
  std::vector<Sampler> samplers_{spec_.threads};
  double estimate_ = 1;  // Of an iteration.
  std::uint64_t longest_ = 1;
};

void follow_run(const Spec& spec, const Seat& seat, const Json& greeting) {
  const Control& control = *seat.control;
  const std::unique_ptr<Player> player = make_player(spec, seat);
  player->join(greeting);
  control.send({{"greeting", player->greeting()},
                {"cpus", spec.threads > 1 ? allowed_cpus() : current_cpus()}});
  for (std::uint64_t iterations = 0;;) {
    player->await_word();
    const Json order = control.receive();
    if (order.contains("end")) return;
    if (order.contains("flush")) player->flush();
    if (order.contains("close")) player->close();
    if (order.contains("verify")) player->verify(iterations);
    if (order.contains("burst")) player->prepare(order.at("seed"));
    control.send(Json::object());
    if (!order.contains("burst")) continue;
    iterations = order.at("burst");
    on_each_thread(spec, seat, [&](unsigned thread) { player->respond(thread, iterations); });
  }
}

/// What goes wrong in the data plane is often only the echo of the other side's failure.
template <class Body>
auto with_last_words(const Seat& seat, Body body) {
  try {
    return body();
  } catch (const Error& error) {
    const bool told = std::string_view(error.what()).starts_with("the peer has failed");
    for (int i = 0; i < 3 && !told && seat.control != nullptr && seat.control->ready(); ++i)
      seat.control->receive();
    throw;
  }
}

}  // namespace

Figures lead(const Spec& spec, const Seat& seat,
             const std::function<void(const Figures&)>& progress) {
  return with_last_words(seat, [&] { return Leader(spec, seat).run(progress); });
}

void dismiss(const Seat& seat) {
  if (seat.control != nullptr) seat.control->send({{"protocol", protocol}});
}

void follow(const Seat& seat, const std::function<void(const Spec&)>& begins) {
  for (;;) {
    const Json order = seat.control->receive();
    if (order.value("protocol", 0) != protocol)
      throw Error(errc::incompatible_peer, "the client is another version of farpoint perf");
    if (!order.contains("flags")) return;
    const Spec spec(order.at("flags").get<Flags>());
    begins(spec);
    with_last_words(seat, [&] { follow_run(spec, seat, order.at("greeting")); });
  }
}

}  // namespace farpoint::tools::perf
