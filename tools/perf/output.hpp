#pragma once

#include "perf/session.hpp"

namespace farpoint::tools::perf {

/// One run to measure. It has a name from each batch file, and its size if it is part of a sweep.
struct Run {
  std::vector<std::string> names;
  Spec spec;
};

/// The results of a run that all output formats share.
struct Outcome {
  Outcome(const Run& run, const Results& results);

  std::string title;  // The title does not include the size.
  std::uint64_t size;
  double p50;
  double p99;
  double p999;
  double mean;
  double ops_per_second;
  double bytes_per_second;
  std::string route;
};

/// Prints results to stdout in ucx_perftest's layout, or as JSON.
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
  void progress(const Run& run, const Results& results) const;
  void result(const Run& run, const Results& results) const;

 private:
  void row(std::string_view stage, const Run& run, const Results& results) const;

  Style style_;
  bool headed_ = false;
};

/// Returns a self-contained HTML page.
std::string html_report(std::span<const Outcome> outcomes);

}  // namespace farpoint::tools::perf
