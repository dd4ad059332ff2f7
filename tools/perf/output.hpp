#pragma once

#include "perf/outcome.hpp"

namespace farpoint::tools::perf {

/// Prints results to stdout in ucx_perftest's layout, or as JSON.
class Printer {
 public:
  enum class Format { table, csv, json };

  struct Style {
    Format format = Format::table;
    bool final_only = false;
    bool groups_digits = false;
    bool compares = false;
    double rank = 50;
    std::vector<std::string> name_columns;
  };

  explicit Printer(Style style) : style_(std::move(style)) {}

  void begin(const Run& run);
  void progress(const Run& run, const Results& results) const;
  void result(const Run& run, const Results& results) const;

 private:
  std::string row(std::string_view stage, const Run& run, const Results& results) const;
  std::string compared_cells(const Run& run, const Results& results) const;

  Style style_;
  bool headed_ = false;
};

/// Returns the time of day in UTC, such as `2031-05-17T09:30:00Z`.
std::string date_now();

}  // namespace farpoint::tools::perf
