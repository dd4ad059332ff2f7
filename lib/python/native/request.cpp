// Requests and completion queues.

#include "request.hpp"

#include <list>

#include "handles.hpp"

namespace farpoint::python {
namespace {

/// The GIL guards this list. It is never destroyed, so a transfer's buffer outlasts the
/// interpreter.
std::list<PyRequest>& orphans = *new std::list<PyRequest>;

template <class T>
nb::object value_of(Request<T>& request, nb::handle owner) {
  if constexpr (std::is_void_v<T>) {
    request.wait();
    return nb::none();
  } else if constexpr (std::is_integral_v<T>) {
    return nb::int_(request.wait());
  } else if constexpr (std::is_same_v<T, Endpoint>) {
    return nb::cast(EndpointHandle(request.wait(), owner));
  } else if constexpr (std::is_same_v<T, RemoteSegment>) {
    return nb::cast(RemoteHandle{{request.wait(), owner}});
  } else {
    return fields(request.wait());
  }
}

nb::tuple report_fields(const Report& report) {
  using FloatSeconds = std::chrono::duration<double>;
  return nb::make_tuple(report.bytes, report.blocks, text(to_string(report.path)),
                        FloatSeconds(report.queued).count(), FloatSeconds(report.total).count());
}

nb::list completions(const std::vector<Completion>& all) {
  nb::list list;
  for (const Completion& each : all) {
    list.append(nb::make_tuple(each.id, each.error ? exception_of(*each.error) : nb::none(),
                               report_fields(each.report)));
  }
  return list;
}

template <class... Handles>
nb::handle parent_of(nb::handle handle) {
  nb::handle parent;
  ((nb::isinstance<Handles>(handle) && (parent = nb::cast<Handles&>(handle).parent, true)) || ...);
  return parent;
}

/// Calls a function of a module of the package, which is imported only when it is needed.
nb::object call_in(const char* module, const char* function, nb::handle argument) {
  const auto imported = nb::steal(enter_python([&] { return PyImport_ImportModule(module); }));
  if (!imported.is_valid()) throw nb::python_error();
  return call_python(imported.attr(function), argument);
}

}  // namespace

PyRequest::PyRequest(Any request, nb::handle owner, Loan loan)
    : request_(std::move(request)), owner_(nb::borrow(owner)), loan_(std::move(loan)) {
  if (PyErr_Occurred() == nullptr) return;
  // A signal handler raised while the call waited for room, and so nothing was posted.
  std::visit([](auto& refused) { std::ignore = refused.status(); }, request_);
  throw nb::python_error();
}

PyRequest::~PyRequest() {
  if (!owner_.is_valid()) return;
  if (loan_ && !is_receive() && !ended()) {
    if (orphans.empty()) wake_housekeeper();
    orphans.push_back(std::move(*this));
    // A loop that drops requests frees as many, however seldom the housekeeping thread runs.
    std::list<PyRequest> finished;
    while (!orphans.empty() && orphans.front().ended())
      finished.splice(finished.end(), orphans, orphans.begin());
    return;
  }
  request_ = Request<>();
  return_loan();
  drop(result_);
  drop(convert_);
  drop(owner_);
}

bool PyRequest::ended() const {
  return std::visit([](const auto& request) { return request.await_ready(); }, request_);
}

void PyRequest::return_loan() {
  // Freeing a buffer can run code that uses this request.
  Loan returned = std::move(loan_);
  drop(returned.objects);
}

bool PyRequest::wait_for(Seconds timeout) {
  const auto wait_slice = [this](Duration slice) {
    // Only one thread may wait in the library, so any other polls.
    if (std::atomic_ref(in_use_).exchange(true)) {
      std::this_thread::sleep_for(std::min<Duration>(slice, std::chrono::milliseconds(1)));
      return ended();
    }
    const std::unique_ptr<bool, void (*)(bool*)> turn(
        &in_use_, [](bool* flag) { std::atomic_ref(*flag).store(false); });
    return std::visit([&](auto& request) { return request.wait_for(slice); }, request_);
  };
  if (!ended() && !wait_interruptibly(timeout, wait_slice)) return false;
  if (!is_receive()) return_loan();
  return true;
}

bool PyRequest::done() {
  if (!ended()) {
    without_gil([this] { std::visit([](const auto& request) { request.done(); }, request_); });
  }
  return ended() && wait_for({});
}

nb::object PyRequest::wait(Seconds timeout) {
  if (result_.is_valid()) return result_;
  if (!wait_for(timeout)) {
    const nb::object error = call_in("farpoint._errors", "still_pending", nb::float_(*timeout));
    PyErr_SetObject(error.type().ptr(), error.ptr());
    throw nb::python_error();
  }
  nb::object value = std::visit([&](auto& request) { return value_of(request, owner_); }, request_);
  if (convert_.is_valid()) value = call_python(convert_, value);
  if (!result_.is_valid()) result_ = std::move(value);
  return_loan();
  return result_;
}

void PyRequest::cancel() {
  without_gil([this] { std::visit([](auto& request) { request.cancel(); }, request_); });
}

nb::object PyRequest::report() const {
  const Report own = std::visit([](const auto& request) { return request.report(); }, request_);
  return call_in("farpoint._values", "report", report_fields(own));
}

void PyRequest::add_to(const Queue& queue, std::uint64_t id) const {
  const NoGil released;
  std::visit([&](const auto& request) { queue.add(request, id); }, request_);
}

nb::handle PyRequest::node() const {
  nb::handle handle = owner_;
  while (!nb::isinstance<NodeHandle>(handle))
    handle = parent_of<EndpointHandle, SegmentHandle, GrantHandle>(handle);
  return handle;
}

bool sweep_orphans() {
  {
    // Destroying one may release the GIL, so they leave the list first.
    std::list<PyRequest> finished;
    for (auto each = orphans.begin(); each != orphans.end();) {
      const auto current = each++;
      if (current->ended()) finished.splice(finished.end(), orphans, current);
    }
  }
  return !orphans.empty();
}

void bind_requests(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<PyRequest>(module, "Request", nb::is_generic(), nb::is_final(), nb::pooled(),
                        "A posted operation. Wait for it, await it, add it to a Queue or drop it.")
      .def("wait", &PyRequest::wait, "timeout"_a = nb::none(),
           "Returns the operation's value once it has ended, or raises its error.\n\n"
           "After `timeout` seconds it raises StillPending, and the operation goes on.")
      .def("wait_for", &PyRequest::wait_for, "timeout"_a = nb::none(),
           "Returns whether the operation ended within `timeout` seconds, in success or failure.")
      .def("done", &PyRequest::done, "Returns whether the operation has ended. It never blocks.")
      .def("cancel", &PyRequest::cancel,
           "Asks the operation to stop. Its buffer is in use until the request has ended.")
      .def("report", &PyRequest::report,
           "Returns what the operation moved and how long it took. It is empty until its end.")
      .def(
          "then",
          [](nb::handle_t<PyRequest> self, const nb::callable& callback) {
            call_in("farpoint._async", "call_when_ended", nb::make_tuple(self, callback));
          },
          "callback"_a, "Calls `callback(request)` on the callback thread once it has ended.")
      .def("__await__",
           [](nb::handle_t<PyRequest> self) { return call_in("farpoint._async", "awaiter", self); })
      .def("_convert",
           [](Self<PyRequest> self, nb::object convert) {
             self.p->convert_with(std::move(convert));
             return self.h;
           })
      .def_prop_ro("_node", &PyRequest::node);

  nb::class_<QueueHandle>(module, "Queue")
      .def("add", [](const QueueHandle& self, const PyRequest& request,
                     std::uint64_t id) { request.add_to(self.value, id); })
      .def("poll",
           [](const QueueHandle& self, std::size_t most) {
             return completions(without_gil([&] { return self.value.poll(most); }));
           })
      .def("wait",
           [](const QueueHandle& self, Seconds timeout, std::size_t most) {
             std::vector<Completion> some;
             wait_interruptibly(timeout, [&](Duration slice) {
               some = self.value.wait(slice, most);
               return !some.empty();
             });
             return completions(some);
           })
      .def("fd", [](const QueueHandle& self) { return self.value.fd(); });
}

}  // namespace farpoint::python
