#pragma once

// The rows of a check, and the pure function that chooses them.

#include <array>
#include <optional>

#include "check/host.hpp"

namespace farpoint::tools::check {

enum class Verdict {
  not_run,
  ok,
  absent,       ///< The hardware is not there, or the options leave it out.
  unsupported,  ///< Farpoint does not offer this combination, and said so.
  failed,
  wrong,  ///< An operation reported success, and the bytes are not right.
};

enum class Step { open, put, get, notify, atomic, kill };
inline constexpr std::array all_steps{Step::open,   Step::put,    Step::get,
                                      Step::notify, Step::atomic, Step::kill};

struct Outcome {
  Verdict verdict = Verdict::not_run;
  double bytes_per_second = 0;
  std::optional<Error> error{};
};

/// One pair of memories on one way.
struct Row {
  Outcome& operator[](Step step) { return steps.at(static_cast<std::size_t>(step)); }
  const Outcome& operator[](Step step) const { return steps.at(static_cast<std::size_t>(step)); }
  bool on_gpu() const { return local.starts_with("cuda") || remote.starts_with("cuda"); }
  /// Returns the step that decides the row's verdict: the worst, or else the first that has not
  /// run. An atomic that a GPU does not support leaves the row ok.
  Step deciding_step() const;
  Verdict verdict() const { return (*this)[deciding_step()].verdict; }

  std::string local;   // `host` or `cuda:N`.
  std::string remote;  // `allocated`, `exposed` or `cuda:N`.
  std::optional<Route> route{};
  std::array<Outcome, all_steps.size()> steps{};
};

/// One transport, NIC and path. Each way gets a new pair of processes that can use nothing else, so
/// a fallback cannot pass in its place.
struct Way {
  std::string transport;
  std::string nic{};
  Path path = Path::automatic;
  /// The option `devices` of each side's node. If it is empty, the side keeps the user's.
  std::string local_devices{};
  std::string remote_devices{};
  std::vector<Row> rows{};
};

/// Hardware that is missing gets a row that is marked absent. `path` is the one that the user
/// forces, if any.
std::vector<Way> plan_check(const Host& local, const Host& remote, Path path);

}  // namespace farpoint::tools::check
