#include "rendezvous/file/journal.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <vector>

#include "base/format.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "rendezvous/file/files.hpp"
#include "rendezvous/file/records.hpp"

namespace farpoint::rendezvous {
namespace {

// Longer prefixes share the journal of their first parts, so that a write tries few files.
constexpr std::size_t journal_depth = 2;
constexpr off_t longest_journal = off_t{1} << 20U;
constexpr Duration unread_journal_lifetime = std::chrono::seconds(5);

// Returns the journals that hold a key, from that of the whole store to the narrowest.
std::vector<std::string> journals_of(const std::string& root, std::string_view key) {
  std::vector<std::string> paths;
  for (std::size_t size = 0; paths.size() <= journal_depth; ++size) {
    paths.push_back(fmt::format("{}/journals/{:08x}", root, stable_hash(key.substr(0, size))));
    size = key.find('/', size);
    if (size == std::string_view::npos) break;
  }
  return paths;
}

// A line is a key in hexadecimal digits, since a key may hold any byte.
std::string journal_line(std::string_view key) {
  std::string line;
  for (const unsigned char byte : key) fmt::format_to(std::back_inserter(line), "{:02x}", byte);
  return line + '\n';
}

std::optional<std::string> key_in_line(std::string_view line) {
  std::string key;
  for (; line.size() >= 2; line.remove_prefix(2)) {
    const auto byte = parse_integer<unsigned>(line.substr(0, 2), 16);
    if (!byte) return std::nullopt;
    key += static_cast<char>(*byte);
  }
  return line.empty() ? std::optional(key) : std::nullopt;
}

}  // namespace

void Journal::append(const std::string& root, std::string_view key) {
  for (const std::string& path : journals_of(root, key)) {
    const Fd file(::open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (!file && errno == ENOENT) continue;
    const std::string line = journal_line(key);
    const bool added =
        file && write(file.get(), line.data(), line.size()) == static_cast<ssize_t>(line.size());
    if (!added || lseek(file.get(), 0, SEEK_CUR) > longest_journal) unlink(path.c_str());
  }
}

void Journal::sweep(const std::string& root) {
  const std::string directory = root + "/journals/";
  for (const std::string& name : files::names(directory)) {
    const auto used = files::modified(directory + name);
    if (used && WallClock::now() - *used > unread_journal_lifetime) files::remove(directory + name);
  }
}

Journal::Journal(const std::string& root, std::string_view prefix)
    : path_(journals_of(root, prefix).back()) {}

void Journal::open() try {
  file_ = Fd();
  files::make_directory(path_.substr(0, path_.rfind('/')));
  file_ = files::open(path_, O_RDWR | O_CREAT);
  offset_ = lseek(file_.get(), 0, SEEK_END);
  touch();
} catch (const Error& error) {
  log::debug("changes will be found by listing: {}", error.what());
}

std::optional<std::set<std::string>> Journal::read() {
  if (!file_) return std::set<std::string>();
  struct stat own {};
  struct stat named {};
  if (fstat(file_.get(), &own) != 0 || stat(path_.c_str(), &named) != 0 ||
      own.st_ino != named.st_ino || own.st_size < offset_ || own.st_size > 2 * longest_journal) {
    return std::nullopt;
  }
  std::string text(static_cast<std::size_t>(own.st_size - offset_), '\0');
  if (pread(file_.get(), text.data(), text.size(), offset_) != own.st_size - offset_) {
    return std::nullopt;
  }
  std::set<std::string> keys;
  std::size_t start = 0;
  // An unfinished line is left for the next call.
  for (std::size_t end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
    auto key = key_in_line(std::string_view(text).substr(start, end - start));
    if (!key) return std::nullopt;
    keys.insert(std::move(*key));
  }
  offset_ += static_cast<off_t>(start);
  return keys;
}

void Journal::touch() const { futimens(file_.get(), nullptr); }

}  // namespace farpoint::rendezvous
