// A Map has a fixed number of shards, each an open-addressing table under a lock. Entries and
// tables are never changed once they can be reached: one write of a pointer commits each change, so
// a caller that dies leaves the map whole, and leaks at most a block or two.

#include "farpoint/global/map.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "global/handle.hpp"

namespace farpoint::global {
namespace {

using detail::block_size;
using detail::name_hash;

constexpr std::size_t shard_count = 32;
constexpr std::uint64_t map_mark = name_hash("a map of version 1");

struct EntryHead {
  std::uint64_t key_size;
  std::uint64_t value_size;
};

struct Slot {
  std::uint64_t hash;  // It stays after an erase, so that searches go on past the slot.
  Ptr<EntryHead> entry;
};

/// Each has a block of its own, so that a change invalidates no other shard in the caches.
struct alignas(block_size) Shard {
  /// It rises before anything that the shard has pointed to is freed.
  std::uint64_t version;
  /// Element 0 of a table is no slot, but has the number of slots as its hash.
  Ptr<Slot> table;
  /// The slots that have a hash, or a few more.
  std::uint64_t used;
};

struct Directory {
  std::uint64_t mark;
  std::array<Address, shard_count> shards;
};

/// Never 0. FNV's low bits are weak, so it is mixed once more.
std::uint64_t key_hash(std::string_view key) {
  const std::uint64_t hash = name_hash(key) * 0x9e3779b97f4a7c15;
  return (hash ^ hash >> 32U) | std::uint64_t{1} << 63U;
}

/// One call's work in one shard.
class ShardAccess {
 public:
  struct Found {
    Ptr<Slot> slot;  // The key's slot, or else one that may take it. Null if there is no table.
    Ptr<EntryHead> entry;
    EntryHead head{};
    bool slot_is_new = false;
  };

  ShardAccess(Handle& handle, std::span<const Address> shards, std::string_view key)
      : h_(handle),
        key_(key),
        hash_(key_hash(key)),
        shard_(shards[(hash_ >> 48U) % shards.size()]) {}

  Ptr<Shard> shard() const { return shard_; }
  std::uint64_t version() const { return h_.read(field<std::uint64_t>(offsetof(Shard, version))); }

  /// Without the lock, it may read freed memory, and so throws or returns anything. It ends,
  /// though.
  Found find(std::optional<std::uint64_t> unlocked_version = {}) const {
    const Ptr<Slot> table = h_.read(table_field());
    if (!table) return {};
    const std::uint64_t size = h_.read(table).hash;
    Found found;
    for (std::uint64_t step = 0; step < size; ++step) {
      if (unlocked_version && step % 64 == 63 && version() != unlocked_version) break;
      const Ptr<Slot> at = table + static_cast<std::ptrdiff_t>(1 + (hash_ % size + step) % size);
      // The pointer is written last, so it is read first.
      const Ptr<EntryHead> entry = h_.read(entry_field(at));
      const std::uint64_t hash = h_.read(at.as<std::uint64_t>());
      if (!entry && !found.slot) found = {at, {}, {}, hash == 0};
      if (hash == 0) break;
      if (!entry || hash != hash_) continue;
      const EntryHead head = h_.read(entry);
      if (head.key_size == key_.size() && text_at(entry, 0, key_.size()) == key_)
        return {at, entry, head};
    }
    return found;
  }

  std::string value_of(const Found& found) const {
    return text_at(found.entry, key_.size(), found.head.value_size);
  }

  // The others need the lock.

  void put(std::string_view value) const {
    Found found = find();
    if (!found.entry && (!found.slot || found.slot_is_new)) {
      const Ptr<Slot> table = h_.read(table_field());
      if (!table || 4 * (h_.read(used_field()) + 1) > 3 * h_.read(table).hash) {
        rebuild(table);
        found = find();
      }
      h_.write(used_field(), h_.read(used_field()) + 1);
    }
    const EntryHead head{key_.size(), value.size()};
    std::string bytes(reinterpret_cast<const char*>(&head), sizeof head);
    bytes.append(key_).append(value);
    const Ptr<char> entry = h_.allocate<char>(bytes.size(), {.near = shard_});
    h_.write(entry, std::span<const char>(bytes));
    if (!found.entry) h_.write(found.slot.as<std::uint64_t>(), hash_);
    replace(entry_field(found.slot), entry.as<EntryHead>(), found.entry);
  }

  bool erase() const {
    const Found found = find();
    if (found.entry) replace(entry_field(found.slot), {}, found.entry);
    return bool(found.entry);
  }

 private:
  template <class T>
  Ptr<T> field(std::size_t offset) const {
    return shard_.as<T>(offset);
  }
  Ptr<Ptr<Slot>> table_field() const { return field<Ptr<Slot>>(offsetof(Shard, table)); }
  Ptr<std::uint64_t> used_field() const { return field<std::uint64_t>(offsetof(Shard, used)); }
  static Ptr<Ptr<EntryHead>> entry_field(Ptr<Slot> slot) {
    return slot.as<Ptr<EntryHead>>(offsetof(Slot, entry));
  }

  std::string text_at(Ptr<EntryHead> entry, std::uint64_t offset, std::uint64_t size) const {
    std::string text(size, '\0');
    h_.read(entry.as<char>(sizeof(EntryHead) + offset), std::span(text));
    return text;
  }

  /// Commits a change, once all that it points to is in place.
  template <class T>
  void replace(Ptr<Ptr<T>> pointer, std::type_identity_t<Ptr<T>> fresh, Address old) const {
    try {
      h_.mfence();
    } catch (const Error&) {
      h_.free(fresh);
      throw;
    }
    h_.write(pointer, fresh);
    if (!old) return;
    h_.sfence();
    h_.write(field<std::uint64_t>(offsetof(Shard, version)), version() + 1);
    h_.free(old);
  }

  /// Makes a table that is at most half full, and has no erased slots.
  void rebuild(Ptr<Slot> old) const {
    std::vector<Slot> live(old ? h_.read(old).hash : 0);
    if (old) h_.read(old + 1, std::span(live));
    std::erase_if(live, [](const Slot& slot) { return !slot.entry; });
    const std::uint64_t size = std::bit_ceil(2 * live.size() + 8) - 1;
    std::vector<Slot> table(1 + size);
    table[0].hash = size;
    for (const Slot& slot : live) {
      std::uint64_t index = slot.hash % size;
      while (table[1 + index].hash != 0) index = (index + 1) % size;
      table[1 + index] = slot;
    }
    const Ptr<Slot> fresh = h_.allocate<Slot>(table.size(), {.near = shard_});
    h_.write(fresh, std::span<const Slot>(table));
    replace(table_field(), fresh, old);
    h_.write(used_field(), live.size());
  }

  Handle& h_;
  const std::string_view key_;
  const std::uint64_t hash_;
  const Ptr<Shard> shard_;
};

Directory read_directory(Handle& h, std::string_view name, Ptr<Directory> root) {
  if (h.read(root.as<std::uint64_t>()) != map_mark)
    throw make_error(errc::invalid_argument, "the root {} is not a map", quote(name));
  return h.read(root);
}

/// Makes a map, unless another caller is first. Each member's root points to a copy of the
/// directory in its own heap, so that it needs no other member to open the map.
class MapMaker {
 public:
  MapMaker(Handle& handle, detail::HandleCore& core, std::string_view name)
      : h_(handle), core_(core), name_(name) {}

  Directory make(Member home) try {
    h_.mfence();  // A failure of the program's own writes must not pass for a member's death.
    allocate_shards(home);
    // As in `publish`, the first live member's table picks the winner, and each caller copies that
    // to the others.
    for (detail::MemberAccess& access : core_.accesses) install_at(access);
    return directory_;
  } catch (const Error&) {
    free_unpublished();
    throw;
  }

 private:
  void allocate_shards(Member home) {
    for (std::size_t i = 0; i < shard_count; ++i) {
      const Member member = home != 0 ? home : static_cast<Member>(i % core_.accesses.size() + 1);
      try {
        directory_.shards[i] = h_.allocate<Shard>(1, {.home = member});
      } catch (const Error& error) {
        if (error.code() != errc::peer_lost || home != 0) throw;
        directory_.shards[i] = h_.allocate<Shard>(1);
      }
      unpublished_.push_back(directory_.shards[i]);
    }
  }

  void install_at(detail::MemberAccess& access) {
    Member asked = access.member();
    std::vector<Address> offered;
    try {
      const auto copy = h_.allocate<Directory>(1, {.home = asked});
      unpublished_.push_back(copy);
      asked = copy.member();
      h_.write(copy, directory_);
      h_.mfence();
      // If the claim gets no answer, it may have succeeded all the same.
      offered = std::exchange(unpublished_, {});
      asked = access.member();
      const Ptr<Directory> root(claim_root(*core_.space, access, name_, copy));
      if (root == copy) return;
      unpublished_ = std::move(offered);
      asked = root.member();
      directory_ = read_directory(h_, name_, root);
      free_unpublished();
    } catch (const Error& error) {
      if (error.code() == errc::too_large) unpublished_ = std::move(offered);
      // A dead member is left out, but not one that is full and has its copy at a dead one.
      if (error.code() != errc::peer_lost || asked != access.member() || asked == core_.space->self)
        throw;
    }
  }

  void free_unpublished() {
    for (const Address block : std::exchange(unpublished_, {})) detail::discard(core_, block);
  }

  Handle& h_;
  detail::HandleCore& core_;
  const std::string_view name_;
  Directory directory_{map_mark, {}};
  std::vector<Address> unpublished_;  // The blocks to which no root can lead.
};

}  // namespace

Map Map::open(const Handle& handle, std::string_view name, const MapOptions& options) {
  detail::HandleCore& core = detail::core_of(handle.core_);
  Map map;
  map.handle_.core_ = handle.core_;
  map.timeout_ = options.timeout;
  Ptr<Directory> root;
  try {
    root = map.handle_.find<Directory>(name, {.timeout = {}});
  } catch (const Error& error) {
    if (error.code() != errc::not_found) throw;
  }
  const Directory directory = root ? read_directory(map.handle_, name, root)
                                   : MapMaker(map.handle_, core, name).make(options.home);
  map.shards_.assign(directory.shards.begin(), directory.shards.end());
  return map;
}

void Map::put(std::string_view key, std::string_view value) {
  detail::core_of(handle_.core_);
  const ShardAccess shard(handle_, shards_, key);
  Lock lock = handle_.recover(shard.shard().as<char>(), 1, {timeout_});
  shard.put(value);
  lock.unlock();
}

bool Map::erase(std::string_view key) {
  detail::core_of(handle_.core_);
  const ShardAccess shard(handle_, shards_, key);
  Lock lock = handle_.recover(shard.shard().as<char>(), 1, {timeout_});
  const bool erased = shard.erase();
  lock.unlock();
  return erased;
}

std::optional<std::string> Map::get(std::string_view key) {
  detail::core_of(handle_.core_);
  const ShardAccess shard(handle_, shards_, key);
  for (int attempt = 0; attempt < 3; ++attempt) {
    const std::uint64_t version = shard.version();
    try {
      const ShardAccess::Found found = shard.find(version);
      // The size must be known to be right before so much is allocated.
      if (shard.version() != version) continue;
      if (!found.entry) return std::nullopt;
      std::string value = shard.value_of(found);
      if (shard.version() == version) return value;
    } catch (const Error&) {
      if (shard.version() == version) throw;
    }
  }
  const Lock lock = handle_.recover(shard.shard().as<char>(), 1, {timeout_});
  const ShardAccess::Found found = shard.find();
  return found.entry ? std::optional(shard.value_of(found)) : std::nullopt;
}

}  // namespace farpoint::global
