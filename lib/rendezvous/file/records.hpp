#pragma once

#include <functional>

#include "farpoint/rendezvous/store.hpp"

namespace farpoint::rendezvous {

/// The same in every process and build, unlike std::hash.
std::uint32_t stable_hash(std::string_view bytes);
/// A lease or a revision as a file's name.
std::string id_name(std::uint64_t id);

struct Record {
  Store::Entry entry;  // Its revision is 0 when the file is damaged.
  Store::Lease lease = 0;

  bool damaged() const { return entry.revision == 0; }
};

/// One file per key under `records/`, changed atomically by any number of processes and hosts.
///
/// A record is created by `link`, which fails when it exists. It is replaced or erased under a
/// lock that anyone may break at any time: the lock is a directory that holds its owner's token,
/// and the change is a `rename` out of or into that token. Whoever removes the token so makes sure
/// that a stopped owner changes nothing when it wakes.
class RecordFiles {
 public:
  enum class Outcome { done, refused, try_again };

  explicit RecordFiles(std::string root) : root_(std::move(root)) {}

  std::optional<Record> read(std::string_view key) const;
  void for_each(std::string_view prefix, const std::function<void(Record)>& visit) const;

  Outcome create(const Record& record) const;
  Outcome replace(const Record& record, Store::Revision expected) const;
  Outcome erase(std::string_view key, Store::Revision expected) const;

  /// Removes what processes that died in the middle of a change left.
  void sweep() const;

 private:
  std::string path_of(std::string_view key) const;
  Outcome change(std::string_view key, Store::Revision expected, const Record* next) const;
  void prune(std::string path) const;

  std::string root_;
};

}  // namespace farpoint::rendezvous
