// The simulated driver's streams, events and copies.

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "state.hpp"

namespace simulator {

/// A stream is never freed, because events refer to it. One that was destroyed is used again.
struct Stream {
  Context* context = nullptr;
  std::deque<std::function<void()>> queue{};
  std::uint64_t posted = 0;
  std::atomic<std::uint64_t> done = 0;
  std::condition_variable filled{};
  bool destroyed = false;
};

namespace {

struct Event {
  Context* context;
  Stream* stream = nullptr;
  std::uint64_t after = 0;
};

struct Streams {
  std::mutex mutex;
  std::condition_variable progressed;
  std::deque<Stream> all;
};

Streams& streams() {
  static Streams& made = *new Streams;
  return made;
}

void run(Stream& stream) {
  for (std::unique_lock lock(streams().mutex);;) {
    stream.filled.wait(lock, [&] { return !stream.queue.empty(); });
    const auto work = std::move(stream.queue.front());
    stream.queue.pop_front();
    lock.unlock();
    work();
    lock.lock();
    ++stream.done;
    streams().progressed.notify_all();
  }
}

Stream* make_stream() {
  const std::scoped_lock lock(streams().mutex);
  for (Stream& old : streams().all) {
    if (!old.destroyed || old.done != old.posted) continue;
    old.destroyed = false;
    old.context = current();
    return &old;
  }
  Stream& stream = streams().all.emplace_back();
  stream.context = current();
  return &stream;
}

/// The handles 0, 1 and 2 stand for the current context's default stream.
Stream* resolve(Stream* stream) {
  if (reinterpret_cast<std::uintptr_t>(stream) > 2) return stream;
  if (current() == nullptr) return nullptr;
  if (Stream* none = nullptr; current()->default_stream == nullptr)
    current()->default_stream.compare_exchange_strong(none, make_stream());
  return current()->default_stream;
}

Result wait_for(Stream* stream, std::optional<std::uint64_t> count = std::nullopt) {
  if (stream == nullptr) return invalid_context;
  std::unique_lock lock(streams().mutex);
  streams().progressed.wait(
      lock, [&, last = count.value_or(stream->posted)] { return stream->done >= last; });
  return ok;
}

// Of a graph's capture, only this is simulated: a call that it forbids fails, and spoils it.
constexpr int relaxed_mode = 2;
std::atomic<bool> capturing = false;
std::atomic<bool> capture_spoilt = false;
thread_local int capture_mode = 0;

std::atomic<std::uint64_t> copy_calls = 0;

struct Copy {
  Address to;
  Address from;
  std::size_t size;
};

Result copy(Stream* stream, std::vector<Copy> copies) {
  for (Copy& each : copies) {
    each.to = reinterpret_cast<Address>(reachable(each.to, each.size));
    each.from = reinterpret_cast<Address>(reachable(each.from, each.size));
    if (each.to == 0 || each.from == 0) return invalid_value;
  }
  ++copy_calls;
  // The delay shows a copy that nobody waits for.
  const std::chrono::microseconds delay(setting("SIMULATED_CUDA_DELAY_US", 0));
  return post(stream, [delay, copies = std::move(copies)] {
    std::this_thread::sleep_for(delay);
    for (const Copy& each : copies)  // NOLINTNEXTLINE(performance-no-int-to-ptr)
      std::memmove(reinterpret_cast<void*>(each.to), reinterpret_cast<void*>(each.from), each.size);
  });
}

Result copy_now(Address to, Address from, std::size_t size) {
  const Result result = copy(nullptr, {{to, from, size}});
  return result == ok ? wait_for(resolve(nullptr)) : result;
}

/// CUDA_MEMCPY2D.
struct Copy2d {
  struct Side {
    std::size_t x;
    std::size_t y;
    unsigned type;
    Address host;
    Address device;
    void* array;
    std::size_t pitch;

    Address row(std::size_t index) const {
      return (type == 1 ? host : device) + (y + index) * pitch + x;
    }
  };
  Side from;
  Side to;
  std::size_t width;
  std::size_t height;
};

}  // namespace

bool forbidden_by_capture() {
  if (!capturing || capture_mode == relaxed_mode) return false;
  capture_spoilt = true;
  return true;
}

Result post(Stream* stream, std::function<void()> work) {
  stream = resolve(stream);
  if (stream == nullptr) return invalid_context;
  const std::scoped_lock lock(streams().mutex);
  if (stream->posted++ == 0) std::thread(run, std::ref(*stream)).detach();
  stream->queue.push_back(std::move(work));
  stream->filled.notify_one();
  return ok;
}

void drain_all() {
  std::vector<Stream*> all;
  {
    const std::scoped_lock lock(streams().mutex);
    for (Stream& stream : streams().all) all.push_back(&stream);
  }
  for (Stream* const stream : all) wait_for(stream);
}

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter): the driver's names.
extern "C" {

Result cuStreamCreate(Stream** stream, unsigned) {
  return current() == nullptr ? invalid_context : give(stream, make_stream());
}
Result cuStreamDestroy_v2(Stream* stream) {
  const std::scoped_lock lock(streams().mutex);
  stream->destroyed = true;
  return ok;
}
Result cuStreamGetCtx(Stream* stream, Context** context) {
  return resolve(stream) == nullptr ? invalid_context : give(context, resolve(stream)->context);
}
Result cuStreamSynchronize(Stream* stream) {
  return forbidden_by_capture() ? capture_unsupported : wait_for(resolve(stream));
}
Result cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return ok;
}
Result cuStreamBeginCapture_v2(Stream*, int) {
  capture_spoilt = false;
  capturing = true;
  return ok;
}
Result cuStreamEndCapture(Stream*, void** graph) {
  capturing = false;
  *graph = nullptr;
  return capture_spoilt ? capture_invalidated : ok;
}
Result cuStreamAddCallback(Stream* stream, void (*call)(void*, int, void*), void* data, unsigned) {
  return post(stream, [=] { call(stream, ok, data); });
}
Result cuLaunchHostFunc(Stream* stream, void (*call)(void*), void* data) {
  return post(stream, [=] { call(data); });
}

Result cuEventCreate(Event** event, unsigned) {
  return current() == nullptr ? invalid_context : give(event, new Event{current()});
}
Result cuEventDestroy_v2(Event* event) {
  delete event;
  return ok;
}
Result cuEventRecord(Event* event, Stream* stream) {
  stream = resolve(stream);
  if (stream == nullptr) return invalid_context;
  const std::scoped_lock lock(streams().mutex);
  if (stream->context != event->context) return invalid_handle;
  event->stream = stream;
  event->after = stream->posted;
  return ok;
}
Result cuEventQuery(Event* event) {
  if (forbidden_by_capture()) return capture_unsupported;
  return event->stream == nullptr || event->stream->done >= event->after ? ok : not_ready;
}
Result cuEventSynchronize(Event* event) {
  return event->stream == nullptr ? ok : wait_for(event->stream, event->after);
}

Result cuMemcpyAsync(Address to, Address from, std::size_t size, Stream* stream) {
  return copy(stream, {{to, from, size}});
}
Result cuMemcpyDtoDAsync_v2(Address to, Address from, std::size_t size, Stream* stream) {
  return copy(stream, {{to, from, size}});
}
Result cuMemcpy(Address to, Address from, std::size_t size) { return copy_now(to, from, size); }
Result cuMemcpyHtoD_v2(Address to, Address from, std::size_t size) {
  return copy_now(to, from, size);
}
Result cuMemcpyDtoH_v2(Address to, Address from, std::size_t size) {
  return copy_now(to, from, size);
}
Result cuMemcpy2DAsync_v2(const Copy2d* asked, Stream* stream) {
  for (const Copy2d::Side& side : {asked->from, asked->to}) {
    const std::size_t extent = (asked->height - 1) * side.pitch + asked->width;
    if (side.type == 0 || side.pitch < asked->width || reachable(side.row(0), extent) == nullptr)
      return invalid_value;
  }
  std::vector<Copy> rows(asked->height);
  for (std::size_t i = 0; i < rows.size(); ++i)
    rows[i] = {asked->to.row(i), asked->from.row(i), asked->width};
  return copy(stream, std::move(rows));
}
Result cuMemcpyBatchAsync(const Address* to, const Address* from, const std::size_t* sizes,
                          std::size_t count, const int* attributes, const std::size_t* indices,
                          std::size_t kinds, std::size_t* failed, Stream* stream) {
  *failed = SIZE_MAX;
  if (stream == nullptr || kinds == 0 || kinds > count || indices[0] != 0 || attributes[0] == 0)
    return invalid_value;
  // A batch has no order, so this makes its copies backwards.
  std::vector<Copy> copies(count);
  for (std::size_t i = 0; i < count; ++i) copies[count - 1 - i] = {to[i], from[i], sizes[i]};
  return copy(stream, std::move(copies));
}
/// For tests: how many calls have started copies.
Result simulated_cuda_copies(std::uint64_t* count) { return give(count, copy_calls.load()); }
Result cuMemsetD8Async(Address to, unsigned char value, std::size_t size, Stream* stream) {
  char* const bytes = reachable(to, size);
  return bytes == nullptr ? invalid_value : post(stream, [=] { std::memset(bytes, value, size); });
}
}
// NOLINTEND(readability-identifier-naming, readability-named-parameter)

}  // namespace simulator
