// A hash table that several processes share. Each adds to the same keys, and then checks the sums.
//
//   hash_table 3 & hash_table 3 & hash_table 3

#include <farpoint/global.hpp>
#include <iostream>

namespace fp = farpoint;
namespace gl = farpoint::global;

/// A chained hash table whose buckets are spread over the members. Each bucket has its own lock.
class Counts {
 public:
  Counts(const gl::Space& space, std::size_t buckets_each)
      : h_(space.handle()), buckets_each_(buckets_each) {
    const auto name = [](gl::Member member) { return "buckets " + std::to_string(member); };
    h_.publish(name(space.self()), h_.allocate<Bucket>(buckets_each));
    for (gl::Member member = 1; member <= space.members(); ++member)
      shards_.push_back(h_.find<Bucket>(name(member)));
  }

  void add(std::uint64_t key, std::uint64_t amount) {
    const gl::Ptr<Bucket> bucket = bucket_of(key);
    const gl::Lock lock = h_.lock(bucket);
    const gl::Ptr<Entry> head = h_.read(bucket).head;
    if (const gl::Ptr<Entry> entry = search(head, key)) {
      const auto count = entry.as<std::uint64_t>(offsetof(Entry, count));
      h_.write(count, h_.read(count) + amount);
    } else {
      const gl::Ptr<Entry> added = h_.allocate<Entry>(1, {.near = bucket});
      h_.write(added, Entry{key, amount, head});
      h_.write(bucket, Bucket{added});
    }
  }  // Unlocking includes a fence, so the next holder sees these writes.

  std::uint64_t get(std::uint64_t key) {
    const gl::Ptr<Bucket> bucket = bucket_of(key);
    const gl::Lock lock = h_.lock_shared(bucket);
    const gl::Ptr<Entry> entry = search(h_.read(bucket).head, key);
    return entry ? h_.read(entry).count : 0;
  }

 private:
  struct Entry {
    std::uint64_t key;
    std::uint64_t count;
    gl::Ptr<Entry> next;
  };
  /// A lock covers whole 64-byte lines, so each bucket gets its own line.
  struct alignas(64) Bucket {
    gl::Ptr<Entry> head;
  };

  gl::Ptr<Bucket> bucket_of(std::uint64_t key) const {
    const std::uint64_t hash = key * 0x9e3779b97f4a7c15 >> 32U;
    return shards_[hash % shards_.size()] + hash / shards_.size() % buckets_each_;
  }

  gl::Ptr<Entry> search(gl::Ptr<Entry> at, std::uint64_t key) {
    while (at) {
      const Entry entry = h_.read(at);
      if (entry.key == key) break;
      at = entry.next;
    }
    return at;
  }

  gl::Handle h_;
  std::size_t buckets_each_;
  std::vector<gl::Ptr<Bucket>> shards_;
};

int main(int argc, char** argv) try {
  constexpr std::uint64_t keys = 100;
  const gl::Member members = argc > 1 ? std::stoul(argv[1]) : 1;
  const fp::Node node;
  const gl::Space space =
      gl::Space::join(node, {.name = "counts", .members = members, .bytes = 1 << 20}).wait();

  Counts counts(space, 16);
  for (std::uint64_t key = 0; key < keys; ++key) counts.add(key, key);
  node.barrier("added", members).wait();

  std::uint64_t right = 0;
  for (std::uint64_t key = 0; key < keys; ++key) right += counts.get(key) == key * members;
  // Stay until all have read, because a member's buckets vanish when it leaves.
  node.barrier("checked", members).wait();

  std::cout << "member " << space.self() << ": " << right << " of " << keys << " sums are right\n";
  return right == keys ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
