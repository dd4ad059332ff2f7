#include "device/stream.hpp"

#include <algorithm>
#include <climits>

#include "base/fork.hpp"
#include "device/cuda.hpp"
#include "device/driver.hpp"

namespace farpoint::device {
namespace {

constexpr unsigned non_blocking = 1;
constexpr unsigned without_timing = 2;
constexpr std::string_view copy_failed = "a copy of device memory failed";

std::uintptr_t pitch_between(const std::byte* first, const std::byte* second) {
  return reinterpret_cast<std::uintptr_t>(second) - reinterpret_cast<std::uintptr_t>(first);
}

}  // namespace

std::size_t evenly_spaced(std::span<const Copy> copies) {
  if (copies.size() < 2) return copies.size();
  const std::size_t size = copies[0].size;
  const std::uintptr_t to_pitch = pitch_between(copies[0].to, copies[1].to);
  const std::uintptr_t from_pitch = pitch_between(copies[0].from, copies[1].from);
  // A pitch is at least the width, and below 2 GiB.
  if (std::min(to_pitch, from_pitch) < size || std::max(to_pitch, from_pitch) > INT_MAX) return 1;
  std::size_t count = 1;
  while (count < copies.size() && copies[count].size == size &&
         pitch_between(copies[count - 1].to, copies[count].to) == to_pitch &&
         pitch_between(copies[count - 1].from, copies[count].from) == from_pitch)
    ++count;
  return count;
}

Event Event::borrow(void* event) {
  if (event == nullptr) throw Error(errc::invalid_argument, "the CUDA event is null");
  cuda::api();
  Event borrowed;
  borrowed.native_ = {std::shared_ptr<void>(), event};
  return borrowed;
}

Event Event::make() {
  cuda::Event native = nullptr;
  cuda::check(cuda::api().event_create(&native, without_timing), "cannot make a CUDA event");
  Event made;
  made.native_ = {native, [generation = fork_generation()](cuda::Event event) {
                    if (fork_generation() == generation) cuda::api().event_destroy(event);
                  }};
  return made;
}

Event Event::after_stream(void* stream) {
  constexpr std::string_view what = "cannot wait for the CUDA stream";
  const cuda::Api& api = cuda::api();
  // An event must belong to its stream's context. That of a default stream is the current one.
  cuda::Context context = nullptr;
  if (const cuda::Result result = api.stream_context(stream, &context); result != cuda::success)
    throw Error(errc::invalid_argument, cuda::error(result, what).what());
  cuda::check(api.context_push(context), what);
  const std::unique_ptr<cuda::Context, void (*)(cuda::Context*)> pop(
      &context, [](cuda::Context* popped) { cuda::api().context_pop(popped); });
  Event event = make();
  cuda::check(api.event_record(event.native_.get(), stream), what);
  return event;
}

bool Event::done() const {
  const BesideCapture beside_capture;
  const cuda::Result result = cuda::api().event_query(native_.get());
  if (result != cuda::not_ready) cuda::check(result, "work on a GPU failed");
  return result == cuda::success;
}

Stream::Stream(int ordinal) : ordinal_(ordinal) {
  cuda::check(cuda::api().stream_create(&native_, non_blocking), "cannot make a CUDA stream");
}

Stream::~Stream() {
  const UseDevice device(ordinal_);
  cuda::api().stream_destroy(native_);
}

void Stream::copy(std::span<const Copy> copies) {
  const cuda::Api& api = cuda::api();
  if (evenly_spaced(copies) < copies.size() && copy_as_batch(copies)) return;
  while (!copies.empty()) {
    const std::span<const Copy> rows = copies.first(evenly_spaced(copies));
    copies = copies.subspan(rows.size());
    if (rows.size() > 1) {
      const cuda::Copy2d copy{
          .from = {.device = rows[0].from, .pitch = pitch_between(rows[0].from, rows[1].from)},
          .to = {.device = rows[0].to, .pitch = pitch_between(rows[0].to, rows[1].to)},
          .width = rows[0].size,
          .height = rows.size()};
      // The driver refuses some pitches, and rows that lie in different allocations.
      if (api.copy_2d_async(&copy, native_) == cuda::success || copy_as_batch(rows)) continue;
    }
    for (const Copy& row : rows)
      cuda::check(api.copy_async(row.to, row.from, row.size, native_), copy_failed);
  }
}

/// Returns false if the driver has no batched copy, or refuses this one.
bool Stream::copy_as_batch(std::span<const Copy> copies) {
  const cuda::Api& api = cuda::api();
  if (api.copy_batch_async.pointer == nullptr) return false;
  std::vector<void*> to(copies.size());
  std::vector<const void*> from(copies.size());
  std::vector<std::size_t> sizes(copies.size());
  std::ranges::transform(copies, to.begin(), &Copy::to);
  std::ranges::transform(copies, from.begin(), &Copy::from);
  std::ranges::transform(copies, sizes.begin(), &Copy::size);
  const cuda::BatchAttributes attributes;
  const std::size_t first = 0;
  std::size_t failed = 0;
  return api.copy_batch_async(to.data(), from.data(), sizes.data(), copies.size(), &attributes,
                              &first, 1, &failed, native_) == cuda::success;
}

void Stream::clear(std::span<std::byte> bytes) {
  if (!bytes.empty())
    cuda::check(cuda::api().set_async(bytes.data(), 0, bytes.size(), native_), copy_failed);
}

Event Stream::record() {
  auto spare =
      std::ranges::find(events_, 1, [](const Event& each) { return each.native_.use_count(); });
  if (spare == events_.end()) spare = events_.insert(spare, Event::make());
  cuda::check(cuda::api().event_record(spare->native_.get(), native_), copy_failed);
  return *spare;
}

void Stream::synchronize() { cuda::check(cuda::api().stream_synchronize(native_), copy_failed); }

}  // namespace farpoint::device
