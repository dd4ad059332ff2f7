// Small helpers. They do not include Catch2, so a file of roles or fixtures compiles quickly.
//
//   test::TempDir dir;
//   test::write_file(dir / "a/b", "bytes");
//   REQUIRE(test::eventually([&] { return node.peers().size() == 2; }));
//
// Every timeout that the support code takes is multiplied by `time_scale()`. Use `scaled` for those
// that a test gives to Farpoint and does not expect to pass.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "farpoint/base/time.hpp"

namespace farpoint::test {

inline constexpr Duration default_timeout = std::chrono::seconds(20);

/// `FARPOINT_TEST_TIME_SCALE`, or 1. The guest and the sanitizers raise it.
double time_scale();
Duration scaled(Duration duration);

/// Whether `condition` became true in time.
[[nodiscard]] bool eventually(const std::function<bool()>& condition,
                              Duration timeout = default_timeout);

/// Ends the test, or this row of it, because the machine lacks a program or a permission that it
/// could be given. That counts as a skip, or as a failure with FARPOINT_TEST_NO_SKIPS=1, as in CI.
[[noreturn]] void skip(const std::string& reason);
/// Like `skip`, but CI accepts it: the test needs other hardware or another kind of build.
[[noreturn]] void not_applicable(const std::string& reason);

/// The watchdog ends a test, or a row of it, after 90 s. This gives it `limit` from now.
void allow(Duration limit);

/// The code of the `std::system_error` that `action` throws; none if it returns.
std::error_code error_of(const std::function<void()>& action);
/// The text of the exception that `action` throws; "" if it returns.
std::string message_of(const std::function<void()>& action);

/// A new directory, removed with all that it holds.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }
  /// For `NodeOptions::rendezvous`.
  std::string url() const { return "file://" + path_; }

 private:
  std::string path_;
};

/// Sets a variable of this process, or unsets it, until destroyed.
class ScopedEnv {
 public:
  ScopedEnv(std::string name, const std::optional<std::string>& value);
  ScopedEnv(const ScopedEnv&) = delete;
  ScopedEnv& operator=(const ScopedEnv&) = delete;
  ~ScopedEnv();

 private:
  std::string name_;
  std::optional<std::string> previous_;
};

std::string read_file(const std::string& path);
/// Also makes the parent directories.
void write_file(const std::string& path, std::string_view bytes);

/// For example `build_path("tools/farpoint")` and `source_path("README.md")`.
std::string build_path(std::string_view relative);
std::string source_path(std::string_view relative);
bool have_program(const std::string& name);

}  // namespace farpoint::test
