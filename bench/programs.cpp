// The contenders that are other programs.

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <list>
#include <thread>

#include "command.hpp"
#include "contenders.hpp"
#include "measure/initiator.hpp"

namespace farpoint::tools {
namespace {

using Words = std::vector<std::string>;

[[noreturn]] void exec_program(Words command, const UcxSettings& settings) {
  for (const auto& [name, value] : settings) setenv(("UCX_" + name).c_str(), value.c_str(), 1);
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pin(allowed_cpus());
  execvp(arguments[0], arguments.data());
  throw system_error("cannot run " + command[0]);
}

/// Runs a program and captures its output.
class Program {
 public:
  explicit Program(const Words& command, const UcxSettings& settings = {})
      : name_(command[0]), process_([&](const Channel& parent) {
          dup2(parent.descriptor(), STDOUT_FILENO);
          dup2(parent.descriptor(), STDERR_FILENO);
          exec_program(command, settings);
        }) {}

  /// Waits for the program and returns its output. Throws if it failed.
  std::string finish() const {
    const Channel& channel = process_.channel();
    std::string text;
    std::array<char, 4096> part{};
    for (ssize_t size = 1; size > 0; text.append(part.data(), std::max<ssize_t>(size, 0))) {
      if (!channel.ready(std::chrono::minutes(2)))
        throw make_error(errc::timed_out, "{} hangs", name_);
      size = read(channel.descriptor(), part.data(), part.size());
    }
    siginfo_t end{};
    waitid(P_PID, static_cast<id_t>(process_.pid()), &end, WEXITED | WNOWAIT);
    if (end.si_status != 0)
      throw make_error(errc::io_error, "{} failed: {}", name_, without_controls(text));
    return text;
  }

 private:
  std::string name_;
  PeerProcess process_;
};

std::uint16_t free_port() {
  const Fd probe = checked_fd(socket(AF_INET, SOCK_STREAM, 0), "cannot find a port");
  sockaddr_in address{
      .sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
  socklen_t size = sizeof address;
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  if (bind(probe.get(), name, size) != 0 || getsockname(probe.get(), name, &size) != 0)
    throw system_error("cannot find a port");
  return ntohs(address.sin_port);
}

/// Polls /proc/net/tcp, because ucx_perftest's server would take a test connection for its client.
void await_listener(std::uint16_t port) {
  const std::string wanted = fmt::format(":{:04X} 00000000:0000 0A", port);
  for (int i = 0; i < 1000; ++i, std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    std::ifstream sockets("/proc/net/tcp");
    for (std::string line; std::getline(sockets, line);) {
      if (line.find(wanted) != std::string::npos) return;
    }
  }
}

class Perftest final : public Contender {
 public:
  Perftest(Words program, Words flags, UcxSettings settings)
      : program_(std::move(program)), flags_(std::move(flags)), settings_(std::move(settings)) {
    settings_["NET_DEVICES"] = "lo";
  }

  double take_turn(Operation /*operation*/, const Budget& /*budget*/) override {
    const std::uint16_t port = free_port();
    const auto command = [&](int cpu, const Words& more) {
      Words words = program_;
      words.insert(words.end(), {"-p", std::to_string(port), "-c", std::to_string(cpu)});
      words.insert(words.end(), more.begin(), more.end());
      return words;
    };
    const Program server(command(measuring_cpus()[1], {}), settings_);
    await_listener(port);
    Words client = flags_;
    client.insert(client.end(), {"-f", "-v", "127.0.0.1"});
    const std::string csv = Program(command(measuring_cpus()[0], client), settings_).finish();
    server.finish();
    return 1 / std::stod(csv.substr(csv.rfind(',') + 1));  // The overall rate.
  }

 private:
  Words program_;
  Words flags_;
  UcxSettings settings_;
};

/// One variant of peer.py. Its two processes may busy-poll, so they are stopped between commands.
class Script {
 public:
  explicit Script(const Words& command)
      : variant(command.back()), process_([&](const Channel& parent) {
          setpgid(0, 0);
          Words words = command;
          words.push_back(std::to_string(dup(parent.descriptor())));
          exec_program(words, {});
        }) {}
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;
  ~Script() { kill(-process_.pid(), SIGKILL); }

  std::string tell_peer(std::string_view words) const {
    kill(-process_.pid(), SIGCONT);
    process_.channel().send(words);
    std::string answer = process_.channel().receive();
    kill(-process_.pid(), SIGSTOP);
    return answer;
  }

  const std::string variant;
  std::vector<double> times;

 private:
  PeerProcess process_;
};

class PeerEngine final : public Contender {
 public:
  PeerEngine(const Workload& workload, Setup setup, const std::string& python,
             const std::string& engine)
      : layout_(fmt::format("{} {} {} {}", workload.block_size, workload.extent,
                            fmt::join(workload.local, " "), fmt::join(workload.remote, " "))) {
    const auto [cpu, peer_cpu] = measuring_cpus();
    const char* const transport =
        setup == Setup::tcp ? "tcp" : (setup == Setup::same_host ? "shm" : "heap");
    for (const char* variant : {"default", "tuned"}) {
      scripts_.emplace_back(Words{python, FARPOINT_PEER_SCRIPT, engine, transport,
                                  std::to_string(cpu), std::to_string(peer_cpu), variant});
      if (engine.starts_with("farpoint")) break;  // It needs no tuning.
    }
  }

  void connect() override { tell_all("connect " + layout_); }
  void prepare(Operation operation) override {
    tell_all(operation == Operation::get ? "get" : "put");
  }
  void verify(Operation /*operation*/) override { tell_all("verify"); }

  double take_turn(Operation /*operation*/, const Budget& budget) override {
    for (Script& script : scripts_) {
      script.times.push_back(std::stod(script.tell_peer(
          fmt::format("turn {} {}", seconds(budget.warm_up), seconds(budget.duration)))));
    }
    return std::min(scripts_.front().times.back(), scripts_.back().times.back());
  }

  std::string note() const override {
    return std::ranges::min_element(
               scripts_, {}, [](const Script& script) { return std::ranges::min(script.times); })
        ->variant;
  }

 private:
  void tell_all(std::string_view words) const {
    for (const Script& script : scripts_) script.tell_peer(words);
  }

  std::string layout_;  // The size of a block and of the memory, and then each side's offsets.
  std::list<Script> scripts_;
};

class Counted final : public Contender {
 public:
  explicit Counted(std::string side) : side_(std::move(side)) {}

  // The count hardly varies and takes seconds to measure, so measure it once.
  double take_turn(Operation /*operation*/, const Budget& /*budget*/) override {
    if (per_block_ != 0) return per_block_;
    const ScratchStore folder;
    const std::string text = Program({"valgrind", "--tool=callgrind", "--instr-atstart=no",
                                      "--callgrind-out-file=" + folder.path() + "/%p",
                                      built("bench/instructions"), side_})
                                 .finish();
    // The peer, which is not counted, exits first, so use the last count in the output.
    const auto number_after = [&](std::string_view label) {
      return std::stod(text.substr(text.rfind(label) + label.size()));
    };
    return per_block_ = number_after("Collected : ") / number_after("blocks: ");
  }

 private:
  std::string side_;
  double per_block_ = 0;
};

}  // namespace

std::string built(std::string_view relative) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / relative;
}

std::unique_ptr<Contender> make_perftest(Words program, Words flags, UcxSettings settings) {
  return std::make_unique<Perftest>(std::move(program), std::move(flags), std::move(settings));
}

std::unique_ptr<Contender> make_peer(const Workload& workload, Setup setup,
                                     const std::string& python, const std::string& engine) {
  return std::make_unique<PeerEngine>(workload, setup, python, engine);
}

std::unique_ptr<Contender> make_counted(std::string side) {
  return std::make_unique<Counted>(std::move(side));
}

}  // namespace farpoint::tools
