#pragma once

// How the library's threads and the interpreter keep out of each other's way. No thread of
// Farpoint's ever takes the GIL or touches a Python object, so none can deadlock with a Python
// thread or run into the interpreter's shutdown. They leave work for `farpoint._runtime` instead.

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <future>
#include <thread>

#include "farpoint/farpoint.hpp"

namespace farpoint::python {

namespace nb = nanobind;
using Seconds = std::optional<double>;

/// A wait returns to the interpreter this often, to run its signal handlers.
inline constexpr std::chrono::milliseconds signal_interval{20};

[[noreturn]] void sleep_for_ever();

/// Makes a call that may run Python code or take the GIL. During shutdown, Python before 3.14 ends
/// a daemon thread there with `pthread_exit`, whose unwinding of C++ frames would abort the
/// process. Such a thread is parked instead, as later versions do.
template <class Call>
auto enter_python(Call call) noexcept {
  try {
    return call();
  } catch (const abi::__forced_unwind&) {
    sleep_for_ever();
  }
}

/// Releases the GIL for as long as it lives.
class NoGil {
 public:
  NoGil() = default;
  NoGil(const NoGil&) = delete;
  NoGil& operator=(const NoGil&) = delete;
  ~NoGil() {
    enter_python([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

template <class Call>
auto without_gil(Call call) {
  const NoGil released;
  return call();
}

nb::object call_python(nb::handle function, nb::handle argument);
/// Drops a reference whose object may have a `__del__`.
void drop(nb::object& object) noexcept;

std::optional<Duration> duration(Seconds seconds);
/// Names and messages from a peer need not be valid UTF-8.
nb::str text(std::string_view utf8);
inline nb::bytes bytes(std::string_view data) { return nb::bytes(data.data(), data.size()); }
inline std::string_view view(const nb::bytes& data) { return {data.c_str(), data.size()}; }
nb::object exception_of(const Error& error);

/// Calls `wait_for(slice)` without the GIL until it returns true. Returns false after `timeout`,
/// and throws what a signal handler raises.
template <class WaitFor>
bool wait_interruptibly(Seconds timeout, WaitFor wait_for) {
  const Deadline deadline = deadline_after(duration(timeout).value_or(Duration::max()));
  do {
    const auto slice = std::clamp<Duration>(deadline - Clock::now(), {}, signal_interval);
    if (without_gil([&] { return wait_for(slice); })) return true;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  } while (Clock::now() < deadline);
  return false;
}

/// Makes a call that blocks on the store in a thread of its own, so that Ctrl-C need not wait for
/// it. That thread then destroys the result, so `call` must hold no Python object.
template <class Call>
auto call_interruptibly(Call call) {
  std::packaged_task<decltype(call())()> task(std::move(call));
  auto result = task.get_future();
  std::thread thread(std::move(task));
  try {
    wait_interruptibly(
        {}, [&](Duration slice) { return result.wait_for(slice) == std::future_status::ready; });
  } catch (...) {
    thread.detach();
    throw;
  }
  without_gil([&] { thread.join(); });
  return result.get();
}

/// Returns a reference to `object` that any thread may drop.
std::shared_ptr<void> share(nb::object object);
/// Tells the housekeeping thread that there are dropped requests to look after.
void wake_housekeeper();

/// One of the library's handles. Destroying the last one of a node blocks, so each is destroyed
/// without the GIL, and before the Python object that it was made from.
template <class T>
struct Handle {
  Handle(T handle, nb::handle made_from)
      : value(std::move(handle)), parent(nb::borrow(made_from)) {}
  Handle(Handle&&) noexcept = default;
  ~Handle() {
    if (!parent.is_valid()) return;
    without_gil([this] { const T last = std::move(value); });
    drop(parent);
  }

  T value;
  nb::object parent;
};

void bind_runtime(nb::module_& module);
void bind_buffers(nb::module_& module);
void bind_requests(nb::module_& module);
void bind_transfers(nb::module_& module);
void bind_node(nb::module_& module);

}  // namespace farpoint::python
