#include "progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/format.hpp"
#include "base/text.hpp"

namespace farpoint::tools {
namespace {

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::optional<std::uint64_t> total)
    : terminal_(isatty(STDERR_FILENO) == 1), total_(total) {}

Progress::~Progress() {
  if (drawn_) std::fputc('\n', stderr);
}

void Progress::update(std::uint64_t done) {
  if (terminal_ && Clock::now() - last_drawn_ >= std::chrono::milliseconds(100)) draw(done);
}

void Progress::finish(std::uint64_t done) {
  total_ = done;
  if (terminal_) draw(done);
}

void Progress::draw(std::uint64_t done) {
  drawn_ = true;
  last_drawn_ = Clock::now();
  const double seconds = std::chrono::duration<double>(last_drawn_ - start_).count();
  const double rate = seconds > 0 ? static_cast<double>(done) / seconds : 0;
  std::string line = fmt::format("{:>10} {:>7.2f} GB/s", format_size(done), rate / 1e9);
  if (total_) {
    constexpr std::size_t cells = 30;
    const double share =
        done >= *total_ ? 1 : static_cast<double>(done) / static_cast<double>(*total_);
    const std::string bar(static_cast<std::size_t>(share * cells), '#');
    line = fmt::format("{:>3}% {} [{:<{}}]", static_cast<int>(share * 100), line, bar, cells);
  }
  // A carriage return cannot overwrite a line that has wrapped.
  line.resize(std::min(line.size(), terminal_width() - 1));
  std::fprintf(stderr, "\r%s", line.c_str());
}

}  // namespace farpoint::tools
