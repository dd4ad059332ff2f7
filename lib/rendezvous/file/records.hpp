#pragma once

#include <functional>

#include "farpoint/rendezvous/store.hpp"

namespace farpoint::rendezvous {

/// Unlike std::hash, this hash is the same in every process and build.
std::uint32_t stable_hash(std::string_view bytes);
/// Formats a lease or a revision as a file name.
std::string id_name(std::uint64_t id);

struct Record {
  Store::Entry entry;  // Its revision is 0 when the file is damaged.
  Store::Lease lease = 0;

  bool damaged() const { return entry.revision == 0; }
};

/// Keeps each key as a file under `records/`, which any process or host can change atomically.
///
/// A record is created with `link`, which fails if it exists. It is replaced or erased under a
/// lock, which is a directory that holds its owner's token. The change itself is a `rename` out of
/// or into that token. So anyone can break the lock safely by removing the token: if the owner was
/// only stopped, its `rename` fails when it resumes.
class RecordFiles {
 public:
  enum class Outcome { done, refused, try_again };

  explicit RecordFiles(std::string root) : root_(std::move(root)) {}

  std::optional<Record> read(std::string_view key) const;
  void for_each(std::string_view prefix, const std::function<void(Record)>& visit) const;

  Outcome create(const Record& record) const;
  Outcome replace(const Record& record, Store::Revision expected) const;
  Outcome erase(std::string_view key, Store::Revision expected) const;

  /// Returns the path of the key's file. Its directory holds all the keys that have it as a prefix.
  std::string path_of(std::string_view key) const;

  /// Removes the temporary files of processes that died during a change.
  void sweep() const;

 private:
  Outcome change(std::string_view key, Store::Revision expected, const Record* next) const;
  void prune(std::string path) const;

  std::string root_;
};

}  // namespace farpoint::rendezvous
