#pragma once

#include <sys/stat.h>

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

  /// Returns the bytes that were left to read when the file was opened, if that is known.
  std::optional<std::uint64_t> size() const { return size_; }
  /// Reads once, and returns the part of `buffer` that was filled. It is empty at the end.
  /// A file of known size never gives more than that, and throws at its end if it has changed.
  std::span<std::byte> read(std::span<std::byte> buffer);

 private:
  void require_unchanged() const;

  std::string cannot_read_;
  Fd fd_;
  struct stat when_opened_ {};
  std::optional<std::uint64_t> size_;
  std::uint64_t bytes_read_ = 0;
};

/// A regular file is written to a temporary file, and renamed at `commit`. A pipe, a device or an
/// inherited descriptor (`-`, /dev/stdout, /dev/fd/N) is written in place. A process may have only
/// one OutputFile, because a signal handler removes the temporary file.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes) const;
  void commit();

 private:
  void open_temporary();

  std::string cannot_write_;
  Fd fd_;
  std::filesystem::path path_;
  std::filesystem::path temporary_;  // Empty when writing in place.
  bool unnamed_ = false;
};

}  // namespace farpoint::tools
