// The native methods of an Endpoint, and the batches that it posts.

#include <set>

#include "request.hpp"

namespace farpoint::java {
namespace {

/// `after` is the ordinal of GpuWork::Kind.
TransferOptions transfer_options(const ByteArray& note, jlong timeout, std::uint64_t grant,
                                 jint after, jlong work) {
  TransferOptions options{
      .timeout = duration(timeout),
      .after = {static_cast<GpuWork::Kind>(after), reinterpret_cast<void*>(work)},
      .grant = grant};
  if (!note.is_null) options.notify = note.text;
  return options;
}

/// Reads the description of a batch, whose layout Batch.java gives.
class BatchWords {
 public:
  explicit BatchWords(std::span<const std::uint64_t> words) : rest_(words) {}

  bool empty() const { return rest_.empty(); }
  std::span<const std::uint64_t> take(std::size_t count) {
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }
  std::uint64_t next() { return take(1).front(); }
  jlong handle() { return static_cast<jlong>(next()); }
  std::optional<std::size_t> optional() {
    const std::uint64_t word = next();
    return word == UINT64_MAX ? std::nullopt : std::optional(word);
  }
  PageList pages(std::size_t count) { return {take(count), next(), next(), next(), optional()}; }

 private:
  std::span<const std::uint64_t> rest_;
};

struct CompiledBatch {
  Batch batch;
  /// These are not copies, or an idle batch would keep the pages of a closed Segment. Java holds
  /// them open for the length of each call that posts the batch.
  std::set<const Memory*> local;
};

CompiledBatch compile_batch(JNIEnv* env, jlongArray description, jint size, jobjectArray buffers) {
  enum Entry : std::uint8_t { buffer, blocks, pages };
  std::vector<std::uint64_t> words(size);
  env->GetLongArrayRegion(description, 0, size, reinterpret_cast<jlong*>(words.data()));
  const std::vector<std::byte*> bases = addresses_of(env, buffers);
  CompiledBatch compiled;
  for (BatchWords in(words); !in.empty();) {
    const std::uint64_t entry = in.next();
    const auto& segment = unbox<RemoteSegment>(in.handle());
    if (entry == buffer) {
      const auto block = in.take(4);
      compiled.batch.add(std::span(bases[block[0]] + block[1], block[2]), segment.at(block[3]));
      continue;
    }
    const auto& memory = unbox<Memory>(in.handle());
    compiled.local.insert(&memory);
    const std::size_t count = in.next();
    if (entry == blocks) {
      const std::size_t block_size = in.next();
      const auto local = in.take(count);
      compiled.batch.add(memory, segment, block_size, local, in.take(count));
    } else {
      const PageShape shape{in.next(), in.next(), in.next(), in.optional()};
      const PageList local = in.pages(count);
      compiled.batch.add_pages(memory, segment, shape, local, in.pages(count));
    }
  }
  return compiled;
}

/// `op` is the ordinal of Atomic.Op.
template <Word T>
Request<T> atomic(const Endpoint& ep, const RemoteAddress& at, jint op, T operand, T expected,
                  const OperationOptions& options) {
  if (op == 0) return ep.fetch_add(at, operand, options);
  if (op == 1) return ep.swap(at, operand, options);
  if (op == 2) return ep.compare_swap(at, expected, operand, options);
  if (op == 3) return ep.fetch_and(at, operand, options);
  return op == 4 ? ep.fetch_or(at, operand, options) : ep.fetch_xor(at, operand, options);
}

void add_transfers(const Natives& natives) {
  natives.add("copy", [](Endpoint& ep, bool get, Buffer buffer, jlong offset, jlong size,
                         RemoteSegment& segment, jlong remote, ByteArray note, jlong timeout,
                         jlong grant, jint after, jlong work) {
    const auto bytes = buffer.bytes(offset, size);
    const RemoteAddress at = segment.at(remote);
    const TransferOptions options = transfer_options(note, timeout, grant, after, work);
    return pending(get ? ep.get(bytes, at, options) : ep.put(bytes, at, options));
  });
  natives.add("copyMemory", [](Endpoint& ep, bool get, Memory& memory, jlong offset, jlong size,
                               RemoteSegment& segment, jlong remote, ByteArray note, jlong timeout,
                               jlong grant, jint after, jlong work) {
    const RemoteAddress at = segment.at(remote);
    const TransferOptions options = transfer_options(note, timeout, grant, after, work);
    return pending(
        get ? ep.get(memory, offset, size, at, options) : ep.put(memory, offset, size, at, options),
        {&memory, 1});
  });
  natives.add("newBatch", [] { return box(CompiledBatch()); });
  natives.add("copyBatch", [](Endpoint& ep, bool get, CompiledBatch& compiled, jlongArray changed,
                              jint size, jobjectArray buffers, ByteArray note, jlong timeout,
                              jlong grant, jint after, jlong work) {
    if (changed != nullptr) compiled = compile_batch(attached(), changed, size, buffers);
    std::vector<Memory> local;
    local.reserve(compiled.local.size());
    for (const Memory* memory : compiled.local) local.push_back(*memory);
    const TransferOptions options = transfer_options(note, timeout, grant, after, work);
    return pending(get ? ep.get(compiled.batch, options) : ep.put(compiled.batch, options), local);
  });
}

}  // namespace

void add_endpoint_natives(JNIEnv* env) {
  const Natives natives(env, node_api_class);
  natives.add("open", [](Endpoint& ep, ByteArray name, jlong timeout) {
    return pending(ep.open(name.text, {duration(timeout)}));
  });
  natives.add("atomic", [](Endpoint& ep, RemoteSegment& segment, jlong offset, jint op, jint size,
                           jlong operand, jlong expected, jlong timeout) {
    const RemoteAddress at = segment.at(offset);
    const OperationOptions options{duration(timeout)};
    return size == 4 ? pending(atomic<std::uint32_t>(ep, at, op, operand, expected, options))
                     : pending(atomic<std::uint64_t>(ep, at, op, operand, expected, options));
  });
  natives.add("fence", [](Endpoint& ep) { ep.fence(); });
  natives.add("flush",
              [](Endpoint& ep, jlong timeout) { return pending(ep.flush({duration(timeout)})); });
  natives.add("close",
              [](Endpoint& ep, jlong timeout) { return pending(ep.close({duration(timeout)})); });
  natives.add("notifyPeer", [](Endpoint& ep, ByteArray payload, jlong timeout) {
    return pending(ep.notify(payload.text, {duration(timeout)}));
  });
  natives.add("send",
              [](Endpoint& ep, jlong tag, Buffer from, jlong offset, jlong size, jlong timeout) {
                return pending(ep.send(tag, from.bytes(offset, size), {duration(timeout)}));
              });
  natives.add("status", [](Endpoint& ep) { return ep.status().value(); });
  add_transfers(natives);
}

}  // namespace farpoint::java
