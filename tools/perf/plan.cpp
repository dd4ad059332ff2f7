#include "perf/plan.hpp"

#include <fstream>
#include <iterator>
#include <sstream>

namespace farpoint::tools::perf {
namespace {

constexpr std::size_t most_runs = 10'000;

struct Line {
  std::vector<std::string> names;
  Flags flags;
  std::string place;  // The file and line, for error messages.
};

std::vector<Line> read_batch(const std::string& path) {
  std::ifstream file(path);
  std::vector<Line> lines;
  std::size_t number = 0;
  for (std::string text; std::getline(file, text) && lines.size() <= most_runs;) {
    if (++number == 1 && text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
    if (number == 1 && (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")))
      throw make_error(errc::invalid_argument, "{} is UTF-16; save it as UTF-8", quote(path));
    if (const auto end = text.find('\r'); text.find_first_not_of('\r', end) != std::string::npos) {
      throw make_error(errc::invalid_argument, "{} ends a line with CR alone; use LF or CRLF",
                       quote(path));
    }
    std::istringstream stream(text);
    std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
    words.erase(std::ranges::find(words, '#', [](const std::string& word) { return word[0]; }),
                words.end());
    if (words.empty()) continue;
    Line& line =
        lines.emplace_back(Line{{words[0]}, {}, fmt::format("{} line {}", quote(path), number)});
    try {
      if (words[0].starts_with('-')) throw Error(errc::invalid_argument, "begin it with a name");
      std::vector<std::string> extra;
      for (std::string& word :
           parse_options(run_options(line.flags, extra), std::span(words).subspan(1)))
        extra.push_back(std::move(word));
      const ExtraArguments rest(extra);
      if (!rest.error_text.empty()) throw Error(errc::invalid_argument, rest.error_text);
      if (!rest.hosts.empty())
        throw make_error(errc::invalid_argument, "{} is no option", quote(rest.hosts[0]));
    } catch (const Error& error) {
      throw make_error(error.code(), "{}: {}", line.place, error.what());
    }
  }
  if (!file.is_open() || file.bad()) throw system_error("cannot read " + quote(path));
  if (lines.empty()) throw make_error(errc::invalid_argument, "{} names no test", quote(path));
  return lines;
}

void add_runs(std::vector<Run>& runs, Line line) {
  if (!line.flags.contains("--sweep")) return runs.push_back({line.names, Spec(line.flags)});
  if (line.flags.contains("-s")) throw Error(errc::invalid_argument, "give either -s or --sweep");
  line.names.emplace_back();
  for (const std::uint64_t size : parse_sweep(line.flags["--sweep"])) {
    line.names.back() = line.flags["-s"] = std::to_string(size);
    runs.push_back({line.names, Spec(line.flags)});
  }
}

}  // namespace

std::vector<Option> run_options(Flags& flags, std::vector<std::string>& extra) {
  std::vector<Option> options;
  const auto add = [&](std::string names, std::string value, std::string help,
                       std::vector<std::string> choices = {}) {
    const Setter set = [&flags, key = names.substr(0, names.find(','))](const std::string& text) {
      flags[key] = text;
    };
    options.push_back(
        {std::move(names), std::move(value), std::move(help), set, true, std::move(choices)});
  };
  add("-t,--test", "TEST", "One of " + test_names(), split_list(test_names()));
  add("-s,--size", "SIZE",
      "Bytes in a message or block; 16,48 or 1024:16 gives iov pieces (default: 8)");
  add("-i", "SIZE", "From the start of one iov piece to the next (default: they are adjacent)");
  add("-n,--iterations", "N",
      "Iterations to time (default: 1000000; put, get and fadd run for 1 s)");
  add("-w", "N", "Warm-up iterations (default: 10000, for at most 0.1 s)");
  add("-O", "N", "Operations outstanding (default: 32 for bandwidth tests, else 1)");
  add("-T", "N", "Threads, each with its own endpoint (default: 1)");
  add("-m", "TYPE[,TYPE]", "The sender's and receiver's memory: host (default), cuda or rocm");
  add("-D", "LAYOUT[,LAYOUT]",
      "UCP: contig (default) or iov, for each side. UCT: short (default), shortiov, bcopy or "
      "zcopy");
  add("-H", "SIZE",
      "An active message's header (default: 0 on UCP; 8 on UCT, where -s includes it)");
  add("-o", "", "Do not progress the responder in a one-sided test");
  add("-B", "", "Register memory without populating it");
  add("--verify,-V", "", "Check the data after every iteration, and not only four times a second");
  add("-q", "", "Do not say why a run is left out, or which of its flags have no effect");

  add("-M", "MODE", "UCP: the workers' thread mode, single (default), serialized or multi");
  add("-e", "[MODE]", "UCP: error handling, none (default), peer (as -e alone) or failover");
  options.back().set = [&flags, &extra](const std::string& text) {
    const bool mode = text == "none" || text == "peer" || text == "failover";
    flags["-e"] = mode ? text : "peer";
    if (!mode && !text.empty()) extra.push_back(text);  // As in `-e HOST`.
  };
  add("-E", "MODE", "UCP: how to wait, poll (default) or sleep", {"poll", "sleep"});
  add("-I", "", "UCP: enable the wakeup feature, even when polling");
  add("-z", "", "UCP: pass each operation the handle of its registered buffer");
  add("-C", "", "UCP: receive with a mask that matches any tag");
  add("-U", "", "UCP: post each tag receive only after a probe has found its message");
  add("-r", "MODE", "UCP: read a stream into a buffer, recv (default), or in place, recv_data",
      {"recv", "recv_data"});
  add("-y", "", "UCP: copy each eager active message in its handler");

  add("-x", "TRANSPORT", "UCT: the transport, such as posix or rc_verbs");
  add("-d", "DEVICE", "UCT: the device, such as memory or mlx5_0:1");
  add("-W", "N", "UCT: active messages that may be unacknowledged (default: 127)");
  add("-A", "MODE", "UCT: asynchronous progress, thread_spinlock (default), thread_mutex or signal",
      {"thread_spinlock", "thread_mutex", "signal"});

  add("--blocks", "N", "For put, get and fadd: non-adjacent blocks in each iteration (default: 1)");
  add("--memory", "KIND", "For put, get and fadd: the peer's segment, allocate (default) or heap");
  add("--path", "PATH", "For put, get and fadd: auto (default), mapped, direct or carried",
      {"auto", "mapped", "direct", "carried"});
  for (const LackingFlag& lacking : lacking_flags()) {
    add(std::string(lacking.names), "VALUE",
        fmt::format("Not supported: it is for ucx_perftest's {}", lacking.purpose));
  }
  return options;
}

ExtraArguments::ExtraArguments(std::span<const std::string> words) {
  const auto refuse = [this](std::string why) {
    if (error_text.empty()) error_text = std::move(why);
  };
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word.size() < 2 || word[0] != '-') {
      hosts.push_back(word);
    } else {
      refuse(fmt::format("{} is no option here", quote(word)));
      // The next word may be this option's value, so do not take it for a host.
      if (i + 1 < words.size() && !words[i + 1].starts_with('-')) ++i;
    }
  }
  if (hosts.size() > 1) refuse(fmt::format("give one host, not {}", escape(join(hosts))));
}

std::vector<Run> plan(const Flags& flags, std::span<const std::string> batch_files) {
  std::vector<Line> lines{{{}, flags, ""}};
  for (const std::string& path : batch_files) {
    const std::vector<Line> inner = read_batch(path);
    if (lines.size() * inner.size() > most_runs)
      throw make_error(errc::too_large, "the batch files make more than {} runs", most_runs);
    std::vector<Line> combined;
    for (const Line& outer : lines) {
      for (Line line : inner) {
        line.names.insert(line.names.begin(), outer.names.begin(), outer.names.end());
        line.flags.insert(outer.flags.begin(), outer.flags.end());
        combined.push_back(std::move(line));
      }
    }
    lines = std::move(combined);
  }
  std::vector<Run> runs;
  for (const Line& line : lines) {
    try {
      add_runs(runs, line);
    } catch (const Error& error) {
      if (line.place.empty()) throw;
      throw make_error(error.code(), "{}: {}", line.place, error.what());
    }
  }
  return runs;
}

}  // namespace farpoint::tools::perf
