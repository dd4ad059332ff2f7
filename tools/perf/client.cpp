#include "perf/client.hpp"

#include <unistd.h>

#include <charconv>
#include <fstream>

#include "perf/compare.hpp"
#include "perf/plan.hpp"

namespace farpoint::tools::perf {
namespace {

Printer::Style style_of(const ClientOptions& options) {
  if (options.csv && options.json) throw Error(errc::invalid_argument, "give either -v or --json");
  Printer::Style style{.format = options.json  ? Printer::Format::json
                                 : options.csv ? Printer::Format::csv
                                               : Printer::Format::table,
                       .final_only = options.final_only,
                       .groups_digits = options.groups_digits,
                       .compares = !options.compare.empty(),
                       .name_columns = {}};
  const char* const end = options.rank.data() + options.rank.size();
  const auto [rest, error] = std::from_chars(options.rank.data(), end, style.rank);
  if (error != std::errc() || rest != end || !(style.rank >= 0 && style.rank <= 100))
    throw make_error(errc::invalid_argument, "-R: {} is not from 0 to 100", quote(options.rank));
  for (const std::filesystem::path file : options.batch_files)
    style.name_columns.push_back(file.filename());
  if (options.flags.contains("--sweep")) style.name_columns.emplace_back("size");
  return style;
}

/// Returns this process's command, after the variables that steer UCX. A report is passed around,
/// so it leaves out the store's URL, which may hold a password.
std::string typed_command() {
  const auto word_of = [](const std::string& text) {
    return text.empty() || text.find_first_of(" \"'\\") != std::string::npos ? quote(text) : text;
  };
  std::vector<std::string> words;
  for (char** each = environ; *each != nullptr; ++each) {
    const std::string variable = *each;
    const std::string name = variable.substr(0, variable.find('='));
    if (name.starts_with("UCX_") || name == "FARPOINT_TRANSPORTS" || name == "FARPOINT_DEVICES")
      words.push_back(name + '=' + word_of(environment(name.c_str())));
  }
  words.emplace_back("farpoint");
  std::ifstream arguments("/proc/self/cmdline");
  std::string word;
  std::getline(arguments, word, '\0');
  while (std::getline(arguments, word, '\0')) {
    words.push_back(words.back() == "--rendezvous"      ? "URL"
                    : word.starts_with("--rendezvous=") ? "--rendezvous=URL"
                                                        : word_of(word));
  }
  return join(words, " ");
}

}  // namespace

void complain(const std::string& text) {
  fmt::print(stderr, "farpoint perf: {}\n", without_controls(text));
}

Client::Client(const ClientOptions& options)
    : runs_(plan(options.flags, options.batch_files)), printer_(style_of(options)) {
  if (runs_.size() == 1 && !runs_[0].spec.quiet) runs_[0].spec.check();
  if (!options.compare.empty()) report_.compared_with = find_earlier(options.compare, runs_);
  if (options.report.empty()) return;
  report_file_.emplace(options.report);
  report_.command = typed_command();
  report_.date = date_now();
}

void Client::run(const Participant& self) {
  for (const Run& run : runs_) {
    try {
      measure(run, self);
    } catch (const RunLeftOut& why) {
      if (!run.spec.quiet) complain(fmt::format("{} was not run: {}", run.title(), why.what()));
      report_.missing.push_back({&run, why.what()});
    } catch (const Error& error) {
      // The runs so far may have taken an hour.
      report_.missing.push_back(
          {&run, fmt::format("it failed, and ended the runs: {}", error.what())});
      write_report();
      if (runs_.size() == 1) throw;
      throw make_error(error.code(), "{}: {}", escape(run.title()), error.what());
    }
  }
  end_session(self);
  write_report();
}

void Client::measure(const Run& run, const Participant& self) {
  const Spec& spec = run.spec;
  bool begun = false;
  // The heading comes with the first result, so that a run that cannot start prints nothing.
  const auto begin = [&] {
    if (std::exchange(begun, true)) return;
    const std::vector<std::string> ignored = spec.ignored_flags();
    const std::string warning = fmt::format("{} ignores {}", spec.test->name, join(ignored));
    if (!ignored.empty() && !spec.quiet && warnings_.insert(warning).second) complain(warning);
    printer_.begin(run);
  };
  const IfImpossible then =
      runs_.size() > 1 || spec.quiet ? IfImpossible::go_on : IfImpossible::fail;
  const Results results = run_client(spec, self, then, [&](const Results& so_far) {
    begin();
    printer_.progress(run, so_far);
  });
  begin();
  printer_.result(run, results);
  report_.measured.push_back({&run, Figures::of(spec, results)});
  report_.client = results.client;
  report_.server = results.server;
}

void Client::write_report() {
  // A page without a single figure should not replace an earlier one.
  if (!report_file_ || report_.measured.empty()) return;
  const std::string page = report_.page();
  report_file_->write(std::as_bytes(std::span(page)));
  report_file_->commit();
}

void Client::finish() const {
  const std::vector<Report::Missing>& missing = report_.missing;
  if (missing.empty()) return;
  if (!std::ranges::all_of(missing, [](const auto& each) { return each.run->spec.quiet; }))
    complain(fmt::format("{} of {} runs were not possible here", missing.size(), runs_.size()));
  throw Exit{some_left_out};
}

}  // namespace farpoint::tools::perf
