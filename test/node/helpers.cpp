#include "node/helpers.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <future>

#include "base/system.hpp"

namespace farpoint::test {

void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed) {
  std::byte* const start = bytes.data();
  const std::size_t size = bytes.size();
  std::uint64_t word = (seed + 1) * 0x9E37'79B9'7F4A'7C15;
  std::size_t done = 0;
  for (; done + sizeof word <= size; done += sizeof word) {
    std::memcpy(start + done, &word, sizeof word);
    word ^= word << 13U;
    word ^= word >> 7U;
    word ^= word << 17U;
  }
  if (done < size) std::memcpy(start + done, &word, size - done);
}

Bytes pattern(std::size_t size, std::uint64_t seed) {
  Bytes bytes(size);
  fill_pattern(bytes, seed);
  return bytes;
}

bool has_pattern(std::span<const std::byte> bytes, std::uint64_t seed) {
  return same(bytes, pattern(bytes.size(), seed));
}

bool same(std::span<const std::byte> left, std::span<const std::byte> right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

std::size_t checksum(std::span<const std::byte> bytes) {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

void copy_to(std::span<std::byte> into, std::size_t offset, std::span<const std::byte> from) {
  ensure(offset + from.size() <= into.size(), "the copy fits");
  if (!from.empty()) std::memcpy(&into[offset], from.data(), from.size());
}

Pages::Pages(std::size_t size) : size_(size) {
  if (size == 0) return;
  void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw system_error("mmap");
  madvise(start, size, MADV_HUGEPAGE);
  start_ = std::shared_ptr<void>(start, [size](void* mapped) { munmap(mapped, size); });
}

void ensure(bool condition, const char* expectation) {
  if (!condition) throw std::runtime_error(std::string("not true: ") + expectation);
}

Error thrown(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return {ok, "nothing was thrown"};
}

void in_parallel(std::size_t threads, const std::function<void(std::size_t)>& body) {
  std::vector<std::future<void>> running(threads);
  for (std::size_t i = 0; i < threads; ++i) running[i] = std::async(std::launch::async, body, i);
  for (auto& thread : running) thread.get();
}

std::uint64_t env_number(const char* name, std::uint64_t fallback) {
  const std::string text = environment(name);
  return text.empty() ? fallback : std::stoull(text);
}

LogLines::LogLines(LogLevel level) {
  set_log_level(level);
  set_log_sink([this](LogLevel, std::string_view line) {
    const std::lock_guard lock(mutex_);
    lines_.emplace_back(line);
  });
}

LogLines::~LogLines() {
  set_log_level(LogLevel::warn);
  set_log_sink({});
}

std::size_t LogLines::count(std::string_view text) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::count_if(
      lines_, [&](const std::string& line) { return line.find(text) != std::string::npos; });
}

}  // namespace farpoint::test
