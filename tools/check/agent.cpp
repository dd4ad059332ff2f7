#include "check/agent.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "base/fork.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "check/worker.hpp"

namespace farpoint::tools::check {
namespace {

/// A worker, which is killed at the end and so cannot delay it.
class WorkerProcess {
 public:
  explicit WorkerProcess(const NodeOptions& options)
      : process_([&](const Channel& agent) {
          prctl(PR_SET_PDEATHSIG, SIGKILL);
          pin(allowed_cpus());
          run_worker(options, agent);
        }) {}
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() { kill(process_.pid(), SIGKILL); }

  /// Throws if the worker dies or stays silent.
  std::string ask(const std::string& request, Duration patience) const {
    const Channel& channel = process_.channel();
    channel.send(request);
    if (!channel.ready(patience))
      throw make_error(errc::timed_out, "the test's process hung for {}",
                       format_duration(patience));
    try {
      return channel.receive();
    } catch (const Error& error) {
      if (error.code() != errc::peer_lost) throw;
      throw make_error(errc::closed, "the test's process {}", how_it_ended());
    }
  }

 private:
  std::string how_it_ended() const {
    siginfo_t end{};
    waitid(P_PID, static_cast<id_t>(process_.pid()), &end, WEXITED | WNOWAIT);
    return end.si_code == CLD_EXITED
               ? fmt::format("exited with status {}", end.si_status)
               : fmt::format("died of signal {} ({})", end.si_status, strsignal(end.si_status));
  }

  PeerProcess process_;
};

void run_agent(const NodeOptions& options, const Channel& parent) {
  close_in_child(parent.descriptor());
  // UCX may log to stdout, which is for the report alone.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  // `options` has what these say, and a worker that clears an option must not get it back.
  unsetenv("FARPOINT_LISTEN");
  unsetenv("FARPOINT_ADVERTISE");
  std::optional<WorkerProcess> worker;
  for (;;) {
    const std::string text = parent.receive();
    const Json request = Json::parse(text);
    try {
      if (request.at("do") == "kill") {
        worker.reset();
        parent.send("{}");
        continue;
      }
      if (!worker) worker.emplace(options);
      parent.send(worker->ask(text, Duration(request.at("patience").get<Duration::rep>())));
    } catch (const Error& error) {
      worker.reset();
      parent.send(message_text(failure_answer(error)));
    }
  }
}

}  // namespace

Agent::Agent(const NodeOptions& options)
    : process_([&](const Channel& parent) { run_agent(options, parent); }, Duration::max()),
      control_(perf::control_over(process_.channel())) {}

}  // namespace farpoint::tools::check
