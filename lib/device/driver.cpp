#include "device/driver.hpp"

#include "base/fork.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "device/cuda.hpp"
#include "device/stream.hpp"

namespace farpoint::device {
namespace {

int device_at(int ordinal) {
  int device = 0;
  if (cuda::api().device_get(&device, ordinal) != cuda::success) {
    throw make_error(
        errc::not_found,
        "there is no GPU cuda:{}: CUDA shows this process {}; see CUDA_VISIBLE_DEVICES", ordinal,
        count());
  }
  return device;
}

/// Retains the context once, and for good: releasing it could destroy it under the program.
cuda::Context primary_context(int ordinal) {
  static constinit std::array<std::atomic<cuda::Context>, 256> contexts{};
  const bool cached = ordinal >= 0 && ordinal < std::ssize(contexts);
  cuda::Context context = cached ? contexts.at(ordinal).load() : nullptr;
  if (context != nullptr) return context;
  cuda::check(cuda::api().primary_retain(&context, device_at(ordinal)),
              fmt::format("cannot use the GPU cuda:{}", ordinal));
  if (cached) contexts.at(ordinal) = context;
  return context;
}

}  // namespace

int count() try {
  int number = 0;
  cuda::api().device_count(&number);
  return number;
} catch (const Error&) {
  return 0;
}

std::vector<std::string> bus_ids() {
  int number = 0;
  if (!driver_loaded() || cuda::loaded_api()->device_count(&number) != cuda::success) return {};
  std::vector<std::string> ids;
  for (int ordinal = 0; ordinal < number; ++ordinal) {
    std::array<char, 32> text{};
    cuda::api().device_bus_id(text.data(), text.size() - 1, device_at(ordinal));
    ids.push_back(lower_case(text.data()));
  }
  return ids;
}

bool in_use(int ordinal) {
  unsigned flags = 0;
  int active = 0;
  return cuda::api().primary_state(device_at(ordinal), &flags, &active) == cuda::success &&
         active != 0;
}

std::optional<int> current() {
  int ordinal = 0;
  if (!driver_loaded() || cuda::loaded_api()->context_device(&ordinal) != cuda::success) return {};
  return ordinal;
}

std::uint64_t driver_calls() { return cuda::calls; }

std::optional<Allocation> detail::ask_driver(const void* pointer) {
  // The driver writes some of the flags as one byte, and some as four.
  unsigned type = 0;
  unsigned managed = 0;
  unsigned shareable = 0;
  int ordinal = 0;
  std::byte* start = nullptr;
  std::size_t size = 0;
  static constexpr std::array asked{cuda::memory_type,    cuda::is_managed,  cuda::is_ipc_capable,
                                    cuda::device_ordinal, cuda::range_start, cuda::range_size};
  const std::array<void*, asked.size()> answers{
      &type, &managed, &shareable, &ordinal, static_cast<void*>(&start), &size};
  // A driver that has not been initialised fails this, and has no memory.
  if (cuda::loaded_api()->pointer_attributes(asked.size(), asked.data(), answers.data(), pointer) !=
          cuda::success ||
      (type != cuda::device_memory && managed == 0))
    return std::nullopt;
  return Allocation{std::max(ordinal, 0), {start, size}, managed != 0, shareable != 0};
}

void require_driver() { cuda::api(); }

std::string name(int ordinal) {
  std::array<char, 256> text{};
  cuda::check(cuda::api().device_name(text.data(), text.size() - 1, device_at(ordinal)),
              fmt::format("cannot ask for the name of cuda:{}", ordinal));
  return text.data();
}

std::shared_ptr<std::byte> allocate(int ordinal, std::size_t size) {
  const std::string what = fmt::format("cannot allocate {} on cuda:{}", format_size(size), ordinal);
  const UseDevice device(ordinal);
  void* pointer = nullptr;
  cuda::check(cuda::api().allocate(&pointer, std::max<std::size_t>(size, 1)), what);
  const auto release = [ordinal, generation = fork_generation()](std::byte* bytes) {
    if (fork_generation() != generation) return;
    const UseDevice owner(ordinal);
    cuda::api().free(bytes);
  };
  std::shared_ptr<std::byte> memory(static_cast<std::byte*>(pointer), release);
  Stream stream(ordinal);
  stream.clear({memory.get(), size});
  stream.synchronize();
  return memory;
}

void copy(std::span<std::byte> to, std::span<const std::byte> from) {
  if (to.size() != from.size()) throw Error(errc::invalid_argument, "a copy's two sizes differ");
  std::optional<Allocation> allocation = find(to.data());
  if (!allocation) allocation = find(from.data());
  if (!allocation) {
    std::ranges::copy(from, to.begin());
    return;
  }
  const UseDevice device(allocation->ordinal);
  Stream stream(allocation->ordinal);
  stream.copy(std::array{Copy{to.data(), from.data(), from.size()}});
  stream.synchronize();
}

BesideCapture::BesideCapture() { cuda::api().exchange_capture_mode(&mode_); }

BesideCapture::~BesideCapture() { cuda::api().exchange_capture_mode(&mode_); }

// Once a context has been retained, pushing it fails only while the process exits, and so does
// every call that follows.
UseDevice::UseDevice(int ordinal) { cuda::api().context_push(primary_context(ordinal)); }

UseDevice::~UseDevice() {
  cuda::Context popped = nullptr;
  cuda::api().context_pop(&popped);
}

UseNoDevice::UseNoDevice() {
  if (!driver_loaded()) return;
  const cuda::Api& api = *cuda::loaded_api();
  cuda::Context context = nullptr;
  while (api.context_get(&context) == cuda::success && context != nullptr &&
         api.context_pop(&context) == cuda::success)
    popped_.push_back(context);
}

UseNoDevice::~UseNoDevice() {
  for (; !popped_.empty(); popped_.pop_back()) cuda::loaded_api()->context_push(popped_.back());
}

}  // namespace farpoint::device
