#pragma once

#include "perf/session.hpp"

namespace farpoint::tools::perf {

/// One line of the plan: a name from each batch file, and the size in a sweep.
struct Run {
  std::vector<std::string> names;
  Spec spec;
};

/// A run's figures, as far as every output shows them.
struct Outcome {
  Outcome(const Run& run, const Figures& figures);

  std::string title;  // Without the size.
  std::uint64_t size;
  double p50;
  double p99;
  double p999;
  double mean;
  double ops_per_second;
  double bytes_per_second;
  std::string way;
};

/// Results on stdout, as ucx_perftest lays them out, or as JSON.
class Printer {
 public:
  enum class Format { table, csv, json };

  struct Style {
    Format format = Format::table;
    bool final_only = false;
    double rank = 50;
    std::vector<std::string> name_columns;
  };

  explicit Printer(Style style) : style_(std::move(style)) {}

  void begin(const Run& run);
  void progress(const Run& run, const Figures& figures) const;
  void result(const Run& run, const Figures& figures) const;

 private:
  void row(std::string_view stage, const Run& run, const Figures& figures) const;

  Style style_;
  bool headed_ = false;
};

/// One page that needs nothing else.
std::string html_report(std::span<const Outcome> outcomes);

}  // namespace farpoint::tools::perf
