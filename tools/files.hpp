#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "base/system.hpp"

namespace farpoint::tools {

/// A file, a pipe or a device; `-` is stdin.
class InputFile {
 public:
  explicit InputFile(const std::string& path);

  /// What was left to read when it was opened, where that can be known.
  std::optional<std::uint64_t> size() const { return size_; }
  /// The part of `buffer` that one read filled; empty at the end.
  std::span<std::byte> read(std::span<std::byte> buffer) const;

 private:
  std::string cannot_read_;
  Fd fd_;
  std::optional<std::uint64_t> size_;
};

/// A regular file appears, or is replaced, whole at `commit` or not at all. A pipe, a device or an
/// inherited descriptor (`-`, /dev/stdout, /dev/fd/N) is written in place. One per process.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes) const;
  void commit();

 private:
  void open_draft();

  std::string cannot_write_;
  Fd fd_;
  std::filesystem::path path_;
  std::filesystem::path draft_;  // Empty when writing in place.
  bool nameless_ = false;
};

}  // namespace farpoint::tools
