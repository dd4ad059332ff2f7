// The control protocol of a run: the client sends commands, and the server acknowledges each.

#include "perf/session.hpp"

#include <sys/utsname.h>

#include <array>
#include <future>

#include "base/text.hpp"
#include "measure/peer_process.hpp"
#include "measure/workload.hpp"

namespace farpoint::tools::perf {
namespace {

using namespace std::chrono_literals;

constexpr int protocol = 2;
// The data is checked, and the peer must answer, between two bursts.
constexpr double burst_seconds = 0.25;
// Reading the clock takes about a hundredth of this.
constexpr double shortest_sample = 3e-6;

std::unique_ptr<Runner> make_runner(const Spec& spec, const Participant& self) {
  spec.check();
  if (spec.on_node()) return make_node_runner(spec, self);
  if (self.options.encrypt.value_or(false)) {
    throw make_error(errc::invalid_argument,
                     "{} runs on UCX, which cannot encrypt; --encrypt is for put, get and fadd",
                     spec.test->name);
  }
  // Each side has a source and a target for each thread.
  const std::uint64_t buffer = std::max(spec.size, spec.stride * spec.pieces.size());
  const unsigned buffers = 2 * spec.threads * (self.one_host && self.role != Role::both ? 2 : 1);
  if (buffer > host_memory() / buffers) {
    throw make_error(errc::too_large, "{} buffers of {} are more than this host's {} of memory",
                     buffers, format_size(buffer), format_size(host_memory()));
  }
  return spec.test->api == Api::uct ? make_uct_runner(spec, self) : make_thin_runner(spec, self);
}

void on_each_thread(const Spec& spec, const Participant& self,
                    const std::function<void(unsigned)>& body) {
  if (spec.threads == 1) return body(0);
  std::exception_ptr first;
  const auto guarded = [&](unsigned thread) {
    try {
      pin(allowed_cpus());
      body(thread);
    } catch (...) {
      if (!self.failed.exchange(true)) first = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> threads;
    for (unsigned i = 0; i < spec.threads; ++i) threads.emplace_back(guarded, i);
  }
  if (first) std::rethrow_exception(first);
}

class ClientRun {
 public:
  ClientRun(const Spec& spec, const Participant& self) : spec_(spec), self_(self) {}

  Results run(IfImpossible then, const std::function<void(const Results&)>& progress) {
    const Machine server = connect(then);
    // The first flush completes UCX's wire-up, which should not be timed.
    on_both_sides("flush", &Runner::flush);
    const Duration warm_up_time = spec_.warm_up ? Duration::max() : 100ms;
    bursts(spec_.warm_up.value_or(spec_.on_node() ? UINT64_MAX : 10'000), warm_up_time, {});
    samplers_.assign(spec_.threads, {});
    const Duration time = spec_.iterations                  ? Duration::max()
                          : spec_.flags.contains("--sweep") ? 250ms
                                                            : 1s;
    Results results = bursts(spec_.iterations.value_or(UINT64_MAX), time, progress);
    on_both_sides("flush", &Runner::flush);
    results.route = runner_->route();
    results.client = Machine::here(spec_);
    results.server = server;
    on_both_sides("close", &Runner::close);
    runner_.reset();  // End the link from this side, before the owner goes.
    if (self_.control != nullptr) self_.control->send({{"end", true}});
    return results;
  }

 private:
  Machine connect(IfImpossible then) {
    runner_ = make_runner(spec_, self_);
    if (self_.control == nullptr) {
      runner_->connect(runner_->connection_info());
      return {};
    }
    const Json answer = command({{"protocol", protocol},
                                 {"flags", spec_.flags},
                                 {"go_on", then == IfImpossible::go_on},
                                 {"greeting", runner_->connection_info()}});
    runner_->connect(answer.at("greeting"));
    return {answer.at("host"), answer.at("ucx"), answer.at("cpus")};
  }

  Json command(const Json& message) {
    if (self_.control == nullptr) return {};
    self_.control->send(message);
    runner_->await_control();
    return self_.control->receive();
  }

  void on_both_sides(const char* step, void (Runner::*take)()) {
    if (self_.control != nullptr) self_.control->send({{step, true}});
    (*runner_.*take)();
    if (self_.control == nullptr) return;
    runner_->await_control();
    self_.control->receive();
  }

  /// Runs one burst, and returns its duration in seconds.
  double burst(std::uint64_t iterations, std::uint64_t group) {
    const auto seed = static_cast<std::uint32_t>(random_id());
    runner_->prepare(seed);
    command({{"burst", iterations}, {"seed", seed}});
    on_each_thread(spec_, self_, [&](unsigned thread) {
      samplers_[thread].start(group);
      runner_->initiate(thread, iterations, samplers_[thread]);
      samplers_[thread].stop();
    });
    command({{"verify", true}});
    runner_->verify(iterations);
    return seconds(std::ranges::max(samplers_, {}, &Sampler::ended).ended -
                   std::ranges::min(samplers_, {}, &Sampler::began).began);
  }

  /// Runs bursts until `wanted` iterations are done or `time` has passed.
  Results bursts(std::uint64_t wanted, Duration time,
                 const std::function<void(const Results&)>& progress) {
    // In one process there is no time in flight during which the clock could be read for free.
    const bool ping_pong = spec_.test->shape == Test::Shape::ping_pong && self_.control != nullptr;
    Results results;
    results.messages_per_iteration = ping_pong ? 2 : 1;
    double total = 0;
    std::pair<double, std::uint64_t> reported;  // The time and the count at the last report.
    const auto sum_up = [&] {
      const auto per_message = [&](double spent, std::uint64_t count) {
        return spent / static_cast<double>(count) / results.messages_per_iteration;
      };
      results.mean = per_message(total, results.iterations);
      results.recent_mean =
          per_message(total - reported.first, results.iterations - reported.second);
      results.times = {};
      for (const Sampler& sampler : samplers_) results.times.add(sampler.times);
      reported = {total, results.iterations};
    };
    const Deadline end = deadline_after(time);
    for (bool more = wanted != 0; more;) {
      const double room = std::min(burst_seconds, seconds(end - Clock::now()));
      const auto fits = static_cast<std::uint64_t>(std::max(room / estimate_, 1.0));
      const std::uint64_t count =
          spec_.verify_each ? 1 : std::min({fits, 8 * longest_, wanted - results.iterations});
      const auto group =
          ping_pong ? 1 : static_cast<std::uint64_t>(shortest_sample / estimate_) + 1;
      const double spent = burst(count, group);
      if (count >= longest_ || spent > burst_seconds / 4)
        estimate_ = spent / static_cast<double>(count);
      longest_ = std::max(longest_, count);
      total += spent;
      results.iterations += count;
      results.iterations_per_sample =
          std::max(results.iterations_per_sample, std::min(group, count));
      more = results.iterations < wanted && Clock::now() < end;
      if (!progress || (more && total - reported.first < 1)) continue;
      sum_up();
      if (more) progress(results);
    }
    return results;
  }

  const Spec& spec_;
  const Participant& self_;
  std::unique_ptr<Runner> runner_;
  std::vector<Sampler> samplers_{spec_.threads};
  double estimate_ = 1;  // The expected seconds per iteration.
  std::uint64_t longest_ = 1;
};

void serve_run(const Spec& spec, const Participant& self, Runner& runner, const Json& greeting) {
  const Control& control = *self.control;
  runner.connect(greeting);
  const Machine here = Machine::here(spec);
  control.send({{"greeting", runner.connection_info()},
                {"host", here.host},
                {"ucx", here.ucx},
                {"cpus", here.cpus}});
  for (std::uint64_t iterations = 0;;) {
    runner.await_control();
    const Json command = control.receive();
    if (command.contains("end")) return;
    if (command.contains("flush")) runner.flush();
    if (command.contains("close")) runner.close();
    if (command.contains("verify")) runner.verify(iterations);
    if (command.contains("burst")) runner.prepare(command.at("seed"));
    control.send(Json::object());
    if (!command.contains("burst")) continue;
    iterations = command.at("burst");
    on_each_thread(spec, self, [&](unsigned thread) { runner.respond(thread, iterations); });
  }
}

/// A failed transfer is often caused by the peer's failure, so prefer the error that the peer sent.
template <class Body>
auto with_peer_error(const Participant& self, Body body) {
  try {
    return body();
  } catch (const Error&) {
    for (int i = 0; i < 3 && self.control != nullptr && self.control->ready(); ++i)
      self.control->receive();
    throw;
  }
}

/// Returns true for the errors that tell of a limit of this machine or of UCX, and of no fault.
bool means_impossible(std::error_code code) {
  constexpr std::array codes{errc::unsupported,      errc::not_found,        errc::unreachable,
                             errc::too_large,        errc::invalid_argument, errc::resource_limit,
                             errc::incompatible_peer};
  return std::ranges::any_of(codes, [&](errc each) { return code == each; });
}

/// Runs `body`, and turns a failure into RunLeftOut where the other runs can go on. The runner must
/// outlive the call, or the peer would take its end for a death.
template <class Body>
auto leaving_out(const Participant& self, const IfImpossible& then, Body body) {
  try {
    return with_peer_error(self, body);
  } catch (const Error& error) {
    const bool asked = self.control != nullptr && self.control->peer_left_out_run();
    if (!asked && (then == IfImpossible::fail || !means_impossible(error.code()))) throw;
    if (self.control != nullptr) self.control->leave_out_run(error);
    self.failed = false;
    throw RunLeftOut(error);
  }
}

/// Serves the client's next run, and returns false if it has none.
bool serve_next(const Participant& self, const ServerOptions& options) {
  IfImpossible then = IfImpossible::fail;
  std::optional<Spec> spec;
  std::unique_ptr<Runner> runner;
  return leaving_out(self, then, [&] {
    const Json command = self.control->receive();
    if (command.value("protocol", 0) != protocol)
      throw Error(errc::incompatible_peer, "the client is another version of farpoint perf");
    if (!command.contains("flags")) return false;
    spec.emplace(command.at("flags").get<Flags>());
    if (!options.device.empty()) spec->device = options.device;
    if (command.value("go_on", false)) then = IfImpossible::go_on;
    options.begins(*spec);
    runner = make_runner(*spec, self);
    serve_run(*spec, self, *runner, command.at("greeting"));
    return true;
  });
}

}  // namespace

Machine Machine::here(const Spec& spec) {
  utsname system{};
  uname(&system);
  return {system.nodename, ucp::version(), spec.threads > 1 ? allowed_cpus() : current_cpus()};
}

Results run_client(const Spec& spec, const Participant& self, IfImpossible then,
                   const std::function<void(const Results&)>& progress) {
  ClientRun run(spec, self);
  return leaving_out(self, then, [&] { return run.run(then, progress); });
}

void end_session(const Participant& self) {
  if (self.control != nullptr) self.control->send({{"protocol", protocol}});
}

void run_server(const Participant& self, const ServerOptions& options) {
  for (bool more = true; more;) {
    try {
      more = serve_next(self, options);
    } catch (const RunLeftOut& why) {
      options.left_out(why);
    }
  }
}

}  // namespace farpoint::tools::perf
