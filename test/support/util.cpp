#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/system.hpp"
#include "support/harness.hpp"
#include "support/util.hpp"

namespace farpoint::test {
namespace {

void assign(const std::string& name, const std::optional<std::string>& value) {
  if (value) {
    setenv(name.c_str(), value->c_str(), 1);
  } else {
    unsetenv(name.c_str());
  }
}

}  // namespace

double time_scale() {
  static const double scale =
      std::max(1.0, std::strtod(environment("FARPOINT_TEST_TIME_SCALE").c_str(), nullptr));
  return scale;
}

Duration scaled(Duration duration) {
  const auto longer = duration * time_scale();
  return longer >= Duration::max() ? Duration::max() : std::chrono::duration_cast<Duration>(longer);
}

bool eventually(const std::function<bool()>& condition, Duration timeout) {
  const Deadline deadline = deadline_after(scaled(timeout));
  Duration pause = std::chrono::microseconds(50);
  while (Clock::now() < deadline) {
    if (condition()) return true;
    std::this_thread::sleep_for(pause);
    pause = std::min<Duration>(pause * 2, std::chrono::milliseconds(5));
  }
  return condition();
}

std::error_code error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::system_error& error) {
    return error.code();
  }
  return {};
}

std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return {};
}

TempDir::TempDir() : path_(harness::temp_root() + "/XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw system_error("cannot make " + path_);
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

ScopedEnv::ScopedEnv(std::string name, const std::optional<std::string>& value)
    : name_(std::move(name)) {
  if (const char* previous = std::getenv(name_.c_str())) previous_ = previous;
  assign(name_, value);
}

ScopedEnv::~ScopedEnv() { assign(name_, previous_); }

std::string read_file(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw system_error("cannot read " + path);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

void write_file(const std::string& path, std::string_view bytes) {
  std::filesystem::create_directories(std::filesystem::absolute(path).parent_path());
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes << std::flush)) throw system_error("cannot write " + path);
}

std::string build_path(std::string_view relative) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / relative;
}

std::string source_path(std::string_view relative) {
  return std::filesystem::path(harness::source_directory()) / relative;
}

bool have_program(const std::string& name) {
  std::istringstream path(environment("PATH"));
  for (std::string directory; std::getline(path, directory, ':');) {
    if (access((std::filesystem::path(directory) / name).c_str(), X_OK) == 0) return true;
  }
  return false;
}

}  // namespace farpoint::test
