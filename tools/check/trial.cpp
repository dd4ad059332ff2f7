#include "check/trial.hpp"

#include <set>
#include <thread>

#include "base/format.hpp"
#include "check/worker.hpp"

namespace farpoint::tools::check {
namespace {

using namespace std::chrono_literals;

constexpr Duration timed_for = 40ms;

/// A worker's failure. Unlike the `Error` of a lost agent, it does not end the check.
struct StepFailure : Error {
  explicit StepFailure(const Error& error) : Error(error) {}
};

/// The check's time limit has passed.
struct OutOfTime : std::exception {};

Json await_answer(const perf::Control& agent, Duration patience) {
  // The connection's own timeout starts only after the time that the worker may take.
  for (const Deadline end = deadline_after(patience); !agent.ready() && Clock::now() < end;)
    std::this_thread::sleep_for(500us);
  return agent.receive();
}

/// Sends a request to each side whose request is not null, and returns the answers. The sides work
/// at once.
std::pair<Json, Json> ask(const Sides& sides, Json local, Json remote) {
  // One request may hold several operations, or the start of the CUDA driver.
  const Duration patience = std::min<Duration>(4 * sides.timeout, sides.end - Clock::now());
  if (patience <= 0s) throw OutOfTime();
  const std::array both{std::pair(&sides.remote, &remote), std::pair(&sides.local, &local)};
  for (const auto& [agent, message] : both) {
    if (message->is_null()) continue;
    (*message)["patience"] = patience.count();
    agent->send(*message);
  }
  for (const auto& [agent, message] : both) {
    if (!message->is_null()) *message = await_answer(*agent, patience);
  }
  const std::optional<Error> here = failure_in(local);
  const std::optional<Error> there = failure_in(remote);
  if (!here && !there) return {local, remote};
  if ((here ? here : there)->code() == errc::timed_out && Clock::now() >= sides.end)
    throw OutOfTime();
  // If the peer has crashed, that explains the failure here.
  if (here && !(there && there->code() == errc::closed)) throw StepFailure(*here);
  throw StepFailure(make_error(there->code(), "at the peer, {}", there->what()));
}

void kill_workers(std::initializer_list<const perf::Control*> agents) {
  for (const perf::Control* agent : agents) agent->send({{"do", "kill"}});
  for (const perf::Control* agent : agents) agent->receive();
}

Route route_from(const Json& answer) {
  Route route{parse_path(answer.at("path").get<std::string>()),
              answer.at("transport"),
              {},
              answer.at("reason")};
  for (const Json& rail : answer.at("rails")) route.rails.push_back({rail.at(0), rail.at(1)});
  return route;
}

class Trial {
 public:
  Trial(const Sides& sides, Way& way) : sides_(sides), way_(way) {}

  void run() {
    for (Row& row : way_.rows) {
      if (try_row(row)) continue;
      stop();
      // If plain host memory cannot be opened, the other rows would only wait for the same error.
      if (&row != &way_.rows.front() || row[Step::open].verdict == Verdict::ok) continue;
      for (Row& other : way_.rows) other[Step::open] = row[Step::open];
      return;
    }
    try_kill();
  }

  void stop() {
    kill_workers({&sides_.local, &sides_.remote});
    card_.clear();
    opened_.clear();
  }

 private:
  /// Returns false if the workers may no longer be usable.
  bool try_row(Row& row) {
    return attempt(row, Step::open, [&] { open(row); }) &&
           attempt(row, Step::put, [&] { transfer(row, Step::put); }) &&
           attempt(row, Step::get, [&] { transfer(row, Step::get); }) &&
           attempt(row, Step::notify, [&] { notify(row); }) &&
           attempt(row, Step::atomic, [&] { atomics(row); });
  }

  /// Records the outcome of `body`, and returns whether the row can go on.
  bool attempt(Row& row, Step step, const std::function<void()>& body) const {
    try {
      body();
      row[step].verdict = Verdict::ok;
      return true;
    } catch (const StepFailure& failure) {
      const Verdict verdict = judge(row, step, failure);
      row[step] = {.verdict = verdict, .error = failure};
      return verdict == Verdict::wrong || (verdict == Verdict::unsupported && step == Step::atomic);
    }
  }

  Verdict judge(const Row& row, Step step, const Error& error) const {
    if (std::string_view(error.what()).find("wrong data: ") != std::string_view::npos)
      return Verdict::wrong;
    const bool may_refuse =
        step == Step::atomic ? row.remote.starts_with("cuda") : way_.path != Path::automatic;
    return error.code() == errc::unsupported && may_refuse ? Verdict::unsupported : Verdict::failed;
  }

  Json request(const char* action, const Row& row, const char* shape = "pages") const {
    return {
        {"do", action}, {"row", fmt::format("row-{}", &row - way_.rows.data())}, {"shape", shape}};
  }
  static Json with(Json message, const Json& more) {
    message.update(more);
    return message;
  }
  Json ask_local(const Json& message) const { return ask(sides_, message, {}).first; }
  Json ask_remote(const Json& message) const { return ask(sides_, {}, message).second; }

  void open(Row& row) {
    if (card_.empty()) {
      const Json start{{"do", "start"},
                       {"transport", way_.transport},
                       {"path", to_string(way_.path)},
                       {"timeout", sides_.timeout.count()}};
      card_ = ask(sides_, with(start, {{"devices", way_.local_devices}, {"owner", false}}),
                  with(start, {{"devices", way_.remote_devices}, {"owner", true}}))
                  .second.at("card");
    }
    if (!opened_.insert(&row).second) return;
    ask_remote(with(request("offer", row), {{"memory", row.remote}}));
    const Json route =
        ask_local(with(request("open", row), {{"memory", row.local}, {"card", card_}}));
    if (!row.route) row.route = route_from(route);
  }

  /// Loads a new payload on the source's side, and clears the other side.
  void fill(const Row& row, const char* shape, Step step) const {
    const Json message =
        with(request("fill", row, shape), {{"seed", static_cast<std::uint32_t>(random_id())}});
    ask(sides_, with(message, {{"source", step == Step::put}}),
        with(message, {{"source", step != Step::put}}));
  }

  void transfer(Row& row, Step step) const {
    // Each shape first moves once, because a repetition would repair what a transfer had lost.
    for (const auto& [shape, time] : {std::pair<const char*, Duration>("small", 0s),
                                      {"odd", 0s},
                                      {"pages", 0s},
                                      {"pages", timed_for}}) {
      fill(row, shape, step);
      const Json moved = ask_local(
          with(request("move", row, shape), {{"put", step == Step::put}, {"time", time.count()}}));
      row.route = route_from(moved.at("route"));
      ask(sides_, request("verify", row, shape), request("verify", row, shape));
      if (time > 0s) row[step].bytes_per_second = moved.at("bytes_per_second");
    }
  }

  void notify(const Row& row) const {
    fill(row, "pages", Step::put);
    ask(sides_, request("notify", row), request("be_notified", row));
  }

  void atomics(const Row& row) const {
    fill(row, "small", Step::put);
    ask_local(request("atomics", row, "small"));
    ask_remote(request("verify_word", row, "small"));
  }

  /// One death serves all the rows that have come this far.
  void try_kill() {
    std::vector<Row*> rows;
    for (Row& row : way_.rows) {
      const Verdict last = row[Step::atomic].verdict;
      if (last != Verdict::not_run && last != Verdict::failed) rows.push_back(&row);
    }
    try {
      for (Row* row : rows) open(*row);
      for (const Row* row : rows) ask_local(request("post", *row));
    } catch (const StepFailure& failure) {
      for (Row* row : rows) (*row)[Step::kill] = {.verdict = Verdict::failed, .error = failure};
      return;
    }
    kill_workers({&sides_.remote});
    const Row* failed = nullptr;
    for (Row* row : rows) {
      // The rows share one link, and after a failure its worker may be gone.
      if (failed != nullptr) {
        (*row)[Step::kill] = (*failed)[Step::kill];
      } else if (!attempt(*row, Step::kill, [&] { ask_local(request("expect_loss", *row)); })) {
        failed = row;
      }
    }
  }

  const Sides& sides_;
  Way& way_;
  std::string card_;  // That of the remote worker's node, or empty while there are no workers.
  std::set<const Row*> opened_;
};

/// A link's first socket goes where the routing table sends it, whichever NIC the node was given.
/// What another NIC has carried is no pass for this one.
void discount_detour(const Way& way, Row& row) {
  if (way.transport != "tcp" || row.verdict() != Verdict::ok) return;
  if (std::ranges::count(row.route.value().rails, way.nic, &Route::RailPair::local_device) != 0)
    return;
  row = {row.local, row.remote};
  row[Step::open] = {
      .verdict = Verdict::absent,
      .error = make_error(errc::not_found, "no route to the peer goes through {}", way.nic)};
}

}  // namespace

std::pair<Host, Host> describe_sides(const Sides& sides) try {
  const Json describe{{"do", "describe"}};
  const auto [local, remote] = ask(sides, describe, describe);
  kill_workers({&sides.local, &sides.remote});
  return {local.get<Host>(), remote.get<Host>()};
} catch (const OutOfTime&) {
  throw Error(errc::timed_out,
              "the time ran out while the devices were listed; raise --time-limit");
}

void try_way(const Sides& sides, Way& way) {
  if (way.rows.front().verdict() == Verdict::absent) return;
  Trial trial(sides, way);
  try {
    trial.run();
  } catch (const OutOfTime&) {  // The steps that remain are marked as not run.
  }
  trial.stop();
  for (Row& row : way.rows) discount_detour(way, row);
}

}  // namespace farpoint::tools::check
