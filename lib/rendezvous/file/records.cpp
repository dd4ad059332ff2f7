#include "rendezvous/file/records.hpp"

#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <ctime>
#include <thread>

#include "base/backoff.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "rendezvous/file/files.hpp"

namespace farpoint::rendezvous {
namespace {

using namespace std::chrono_literals;

// A piece of a key this long still fits NAME_MAX once it is escaped.
constexpr std::size_t longest_piece = 80;
// The header is "REVISION LEASE KEYSIZE\n", each as 16 hexadecimal digits.
constexpr std::size_t field_size = 17;
constexpr std::size_t header_size = 3 * field_size;
constexpr std::size_t longest_file = header_size + Store::max_key_size + 1 + Store::max_value_size;

std::string escape(std::string_view piece) {
  std::string name;
  for (const char c : piece) {
    const bool plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                       c == '-' || c == '_';
    name += plain ? std::string(1, c) : fmt::format("%{:02x}", static_cast<unsigned char>(c));
  }
  return name;
}

// Turns a key into a path, with a `.d` directory for each slash and a `.c` directory wherever a
// long name is cut. Keys with a common prefix thus have paths with a common prefix.
std::string stem_of(std::string_view key) {
  std::string path;
  for (;;) {
    const std::size_t slash = key.find('/');
    const std::size_t size = std::min({slash, key.size(), longest_piece});
    path += escape(key.substr(0, size));
    if (size == key.size()) return path;
    path += size == slash ? ".d/" : ".c/";
    key.remove_prefix(size == slash ? size + 1 : size);
  }
}

std::string encode(const Record& record) {
  const Store::Entry& entry = record.entry;
  return fmt::format("{:016x} {:016x} {:016x}\n{}\n{}", entry.revision, record.lease,
                     entry.key.size(), entry.key, entry.value);
}

std::optional<Record> read_file(const std::string& path) {
  const auto text = files::read(path, longest_file);
  if (!text) return std::nullopt;
  if (text->size() <= header_size) return Record{};
  const auto field = [&](std::size_t index) {
    const auto digits = std::string_view(*text).substr(index * field_size, field_size - 1);
    return parse_integer<std::uint64_t>(digits, 16).value_or(0);
  };
  const std::size_t key_size = field(2);
  if (key_size >= text->size() - header_size) return Record{};
  return Record{
      {text->substr(header_size, key_size), text->substr(header_size + key_size + 1), field(0)},
      field(1)};
}

/// A path that is removed at the end of the scope.
class TempPath {
 public:
  explicit TempPath(const std::string& root) : path_(root + "/work/" + id_name(random_id())) {}
  TempPath(const TempPath&) = delete;
  TempPath& operator=(const TempPath&) = delete;
  ~TempPath() { files::remove(path_); }

  const std::string& path() const { return path_; }
  void moved_to(std::string path) { path_ = std::move(path); }

 private:
  std::string path_;
};

// Waits for the lock's present owner, and breaks the lock if that takes too long.
void wait_or_break_lock(const std::string& lock) {
  for (const std::string& owner : files::names(lock)) {
    const std::string token = fmt::format("{}/{}", lock, owner);
    Backoff backoff(50us, 100ms);  // Its first 12 delays add up to 200 ms.
    for (int waits = 0; waits < 12 && access(token.c_str(), F_OK) == 0; ++waits) {
      std::this_thread::sleep_for(backoff.next());
    }
    files::remove(token);
  }
}

}  // namespace

std::uint32_t stable_hash(std::string_view bytes) {
  return static_cast<std::uint32_t>(
      crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string id_name(std::uint64_t id) { return fmt::format("{:016x}", id); }

std::string RecordFiles::path_of(std::string_view key) const {
  return root_ + "/records/" + stem_of(key) + ".r";
}

std::optional<Record> RecordFiles::read(std::string_view key) const {
  auto record = read_file(path_of(key));
  if (record && record->entry.key != key) return Record{};
  return record;
}

void RecordFiles::for_each(std::string_view prefix,
                           const std::function<void(Record)>& visit) const {
  std::vector<std::string> stems{root_ + "/records/" + stem_of(prefix)};
  while (!stems.empty()) {
    const std::string stem = std::move(stems.back());
    stems.pop_back();
    const std::string directory = stem.substr(0, stem.rfind('/') + 1);
    for (const std::string& name : files::names(directory, stem.substr(directory.size()))) {
      const std::string path = directory + name;
      if (name.ends_with(".d") || name.ends_with(".c")) {
        stems.push_back(path + '/');
      } else if (name.ends_with(".r")) {
        auto record = read_file(path);
        if (record && !record->damaged() && path == path_of(record->entry.key)) {
          visit(std::move(*record));
        }
      }
    }
  }
}

RecordFiles::Outcome RecordFiles::create(const Record& record) const {
  const TempPath staged(root_);
  if (!files::write(staged.path(), encode(record))) return Outcome::try_again;
  const std::string path = path_of(record.entry.key);
  if (files::link(staged.path(), path)) return Outcome::done;
  for (std::size_t end = root_.size(); (end = path.find('/', end + 1)) != std::string::npos;) {
    files::make_directory(path.substr(0, end));
  }
  if (files::link(staged.path(), path)) return Outcome::done;
  const auto found = read(record.entry.key);
  if (!found) return Outcome::try_again;
  // NFS reports a retransmitted link as failed even if it succeeded.
  return found->entry.revision == record.entry.revision ? Outcome::done : Outcome::refused;
}

RecordFiles::Outcome RecordFiles::replace(const Record& record, Store::Revision expected) const {
  return change(record.entry.key, expected, &record);
}

RecordFiles::Outcome RecordFiles::erase(std::string_view key, Store::Revision expected) const {
  const Outcome outcome = change(key, expected, nullptr);
  if (outcome != Outcome::try_again) prune(path_of(key));
  return outcome;
}

RecordFiles::Outcome RecordFiles::change(std::string_view key, Store::Revision expected,
                                         const Record* next) const {
  const auto as_expected = [&] {
    const auto found = read(key);
    return found && found->entry.revision == expected;
  };
  if (!as_expected()) return Outcome::refused;

  const std::string lock = fmt::format("{}/work/lock-{:08x}", root_, stable_hash(key));
  const std::string token = '/' + id_name(random_id());
  Outcome outcome = Outcome::refused;
  {
    TempPath mine(root_);
    const bool staged = files::make_directory(mine.path()) &&
                        (next != nullptr ? files::write(mine.path() + token, encode(*next))
                                         : files::make_directory(mine.path() + token));
    if (!staged) return Outcome::try_again;
    // This takes the lock, because a directory can be renamed only over an empty one.
    if (!files::rename(mine.path(), lock)) {
      wait_or_break_lock(lock);
      return Outcome::try_again;
    }
    mine.moved_to(lock + token);
    if (as_expected()) {
      const bool changed = next != nullptr ? files::rename(mine.path(), path_of(key))
                                           : files::rename(path_of(key), mine.path() + "/erased");
      outcome = changed ? Outcome::done : Outcome::try_again;
    }
  }
  rmdir(lock.c_str());
  return outcome;
}

void RecordFiles::prune(std::string path) const {
  const std::string top = root_ + "/records";
  do {
    path.resize(path.rfind('/'));
  } while (path != top && (rmdir(path.c_str()) == 0 || errno == ENOENT));
}

void RecordFiles::sweep() const {
  // Removing these is always safe, because a process that still uses one retries.
  for (const std::string& name : files::names(root_ + "/work")) {
    const std::string path = root_ + "/work/" + name;
    struct stat status {};
    if (lstat(path.c_str(), &status) == 0 && std::time(nullptr) - status.st_ctime > 1) {
      files::remove(path);
    }
  }
}

}  // namespace farpoint::rendezvous
