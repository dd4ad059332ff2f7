#pragma once

#include <set>

#include "files.hpp"
#include "perf/output.hpp"
#include "perf/report.hpp"

namespace farpoint::tools::perf {

/// The exit status if some runs were not possible, and the others succeeded.
inline constexpr int some_left_out = 3;

struct ClientOptions {
  Flags flags;
  std::vector<std::string> batch_files;
  std::string rank = "50";
  std::string report;
  std::string compare;
  bool final_only = false;
  bool groups_digits = false;
  bool csv = false;
  bool json = false;
};

/// The client's runs and output. The constructor checks them before anything runs.
class Client {
 public:
  explicit Client(const ClientOptions& options);

  void run(const Participant& self);
  /// Throws `Exit` if any run was left out. Call it once the server has been told the end.
  void finish() const;

 private:
  void measure(const Run& run, const Participant& self);
  void write_report();

  std::vector<Run> runs_;
  Printer printer_;
  Report report_;
  std::optional<OutputFile> report_file_;
  std::set<std::string> warnings_;
};

/// Prints a line to stderr, as the command's errors are printed.
void complain(const std::string& text);

}  // namespace farpoint::tools::perf
