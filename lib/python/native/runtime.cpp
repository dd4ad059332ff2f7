#include "runtime.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cmath>
#include <condition_variable>
#include <mutex>

#include "request.hpp"

namespace farpoint::python {
namespace {

constexpr std::size_t max_log_lines = 10'000;
constexpr std::chrono::milliseconds orphan_interval{20};

/// What other threads leave for one that holds the GIL.
struct Mailbox {
  std::mutex mutex;
  std::condition_variable changed;
  bool woken = false;
  std::vector<PyObject*> released;
  std::vector<std::pair<LogLevel, std::string>> lines;
  std::size_t lines_lost = 0;
};

// These are never destroyed, because nodes log and end while the process exits.
Mailbox* mailbox = new Mailbox;
PyObject* error_classes = nullptr;

template <class Change>
void post_to_mailbox(Change change) {
  const std::scoped_lock lock(mailbox->mutex);
  change(*mailbox);
  mailbox->woken = true;
  mailbox->changed.notify_all();
}

void keep_log_line(LogLevel level, std::string_view line) {
  post_to_mailbox([&](Mailbox& box) {
    if (box.lines.size() < max_log_lines) {
      box.lines.emplace_back(level, line);
    } else {
      ++box.lines_lost;
    }
  });
}

/// Frees the buffers that the library has let go of, and returns the log's new lines.
nb::list keep_house(bool wait) {
  const bool poll = sweep_orphans();
  Mailbox taken;
  without_gil([&] {
    std::unique_lock lock(mailbox->mutex);
    const auto woken = [] { return mailbox->woken; };
    if (wait && poll) mailbox->changed.wait_for(lock, orphan_interval, woken);
    if (wait && !poll) mailbox->changed.wait(lock, woken);
    if (wait) mailbox->woken = false;
    taken.released.swap(mailbox->released);
    taken.lines.swap(mailbox->lines);
    std::swap(taken.lines_lost, mailbox->lines_lost);
  });
  for (PyObject* each : taken.released) enter_python([each] { Py_DECREF(each); });
  if (taken.lines_lost != 0) {
    taken.lines.emplace_back(LogLevel::warn, std::to_string(taken.lines_lost) +
                                                 " lines came faster than they could be logged");
  }
  nb::list lines;
  for (const auto& [level, line] : taken.lines)
    lines.append(nb::make_tuple(static_cast<int>(level), text(line)));
  return lines;
}

PyObject* class_of(std::error_code code) {
  const errc known =
      code.category() == error_category() ? static_cast<errc>(code.value()) : errc::io_error;
  // A newer peer may send a code that has no class here. The first entry is the base class.
  const auto index = static_cast<Py_ssize_t>(known);
  return PyTuple_GetItem(error_classes,
                         index > 0 && index < PyTuple_Size(error_classes) ? index : 0);
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_SetObject(class_of(error.code()), text(error.what()).ptr());
  } catch (const std::system_error& error) {  // No thread could be started.
    PyErr_SetString(class_of(errc::resource_limit), error.what());
  }
}

}  // namespace

void sleep_for_ever() {
  for (;;) pause();
}

nb::object call_python(nb::handle function, nb::handle argument) {
  PyObject* const result = enter_python(
      [&] { return PyObject_CallFunctionObjArgs(function.ptr(), argument.ptr(), nullptr); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

void drop(nb::object& object) noexcept {
  enter_python([&] { Py_XDECREF(object.release().ptr()); });
}

std::optional<Duration> duration(Seconds seconds) {
  if (!seconds) return std::nullopt;
  if (std::isnan(*seconds)) throw Error(errc::invalid_argument, "a time cannot be NaN");
  constexpr double never = 9e9;  // Duration holds 292 years.
  if (*seconds >= never) return Duration::max();
  return std::chrono::ceil<Duration>(std::chrono::duration<double>(std::max(*seconds, -1.0)));
}

nb::str text(std::string_view utf8) {
  PyObject* const decoded =
      PyUnicode_DecodeUTF8(utf8.data(), static_cast<Py_ssize_t>(utf8.size()), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::object exception_of(const Error& error) {
  return call_python(class_of(error.code()), text(error.what()));
}

std::shared_ptr<void> share(nb::object object) {
  return {object.release().ptr(), [](PyObject* released) {
            post_to_mailbox([&](Mailbox& box) { box.released.push_back(released); });
          }};
}

void wake_housekeeper() {
  post_to_mailbox([](Mailbox& /*box*/) {});
}

void bind_runtime(nb::module_& module) {
  error_classes =
      nb::object(nb::module_::import_("farpoint._errors").attr("BY_CODE")).release().ptr();
  nb::register_exception_translator(translate_error);
  // The threads that hold the old mailbox's lock, or wait for it, do not exist in a child.
  pthread_atfork(nullptr, nullptr, [] { mailbox = new Mailbox; });
  set_log_sink(keep_log_line);

  module.def("version", [] { return text(version()); });
  module.def("set_log_level", [](int level) { set_log_level(static_cast<LogLevel>(level)); });
  module.def("keep_house", keep_house);
}

}  // namespace farpoint::python

NB_MODULE(_native, module) {
  using namespace farpoint::python;
  // What a peer or a transfer may still touch at exit is left alone on purpose.
  nb::set_leak_warnings(false);
  bind_runtime(module);
  bind_buffers(module);
  bind_requests(module);
  bind_transfers(module);
  bind_node(module);
}
