// Nodes, their segments and grants.

#include "handles.hpp"
#include "request.hpp"

namespace farpoint::python {
namespace {

/// A thread of the program calls this while it waits for room in a link's queue, with or without
/// the GIL. What a signal handler raises stays set on that thread, for PyRequest to throw.
bool run_signal_handlers() {
  const PyGILState_STATE state = enter_python(PyGILState_Ensure);
  without_gil([] {});  // Lets other threads run, if the call has kept the GIL.
  const bool raised = PyErr_CheckSignals() != 0;
  PyGILState_Release(state);
  return raised;
}

NodeOptions node_options(const nb::dict& given) {
  NodeOptions options;
  const auto read = [&]<class T>(const char* key, T& field) { field = nb::cast<T>(given[key]); };
  read("name", options.name);
  read("rendezvous", options.rendezvous);
  read("listen", options.listen);
  read("advertise", options.advertise);
  read("encrypt", options.encrypt);
  read("transports", options.transports);
  read("devices", options.devices);
  read("topology", options.topology);
  read("token", options.token);
  read("serve", options.serve);
  read("insecure", options.insecure);
  read("gid_index", options.gid_index);
  read("threads", options.threads);
  if (const auto path = nb::cast<std::string>(given["path"]); !path.empty())
    options.path = parse_path(path);
  options.timeout = duration(nb::cast<Seconds>(given["timeout"]));
  options.lease = duration(nb::cast<Seconds>(given["lease"]));
  options.metadata = view(nb::cast<nb::bytes>(given["metadata"]));
  options.interrupted = run_signal_handlers;
  return options;
}

/// Its arguments are those of `farpoint._node.SegmentOptions`.
SegmentOptions segment_options(const nb::tuple& given) {
  return {.access = nb::cast<bool>(given[0]) ? Access::read_only : Access::read_write,
          .location = nb::cast<std::string>(given[1]),
          .atomics = nb::cast<bool>(given[2]) ? AtomicAgent::nic : AtomicAgent::cpu,
          .hidden = nb::cast<bool>(given[3]),
          .unlisted = nb::cast<bool>(given[4]),
          .metadata = std::string(view(nb::cast<nb::bytes>(given[5])))};
}

void bind_memory_calls(nb::class_<NodeHandle>& node) {
  using This = Self<NodeHandle>;
  node.def("allocate",
           [](This self, const std::string& name, const std::vector<std::size_t>& sizes,
              const nb::tuple& given) {
             auto allocate = [=, own = self.p->value, options = segment_options(given)] {
               return own.allocate(name, sizes, options);
             };
             // ROCm allocates on the calling thread's current device.
             const bool here = segment_options(given).location.starts_with("rocm");
             return SegmentHandle(here ? without_gil(allocate) : call_interruptibly(allocate),
                                  self.h);
           })
      .def(
          "expose",
          [](This self, const std::string& name, const nb::tuple& buffers, const nb::tuple& given) {
            const BufferList list(buffers);
            SegmentOptions options = segment_options(given);
            if (list.read_only) options.access = Access::read_only;
            options.keep_alive = share(buffers);
            return SegmentHandle(call_interruptibly([=, own = self.p->value] {
                                   return own.expose(name, list.regions, options);
                                 }),
                                 self.h);
          })
      .def("expose_file",
           [](This self, const std::string& name, const nb::bytes& path, const nb::tuple& given) {
             return SegmentHandle(
                 call_interruptibly([name, own = self.p->value, file = std::string(view(path)),
                                     options = segment_options(given)] {
                   return own.expose_file(name, file, options);
                 }),
                 self.h);
           })
      .def("register_memory", [](This self, const nb::tuple& buffers, const std::string& location) {
        const BufferList list(buffers);
        return MemoryHandle{
            {without_gil([&] { return self.p->value.register_memory(list.regions, {location}); }),
             nb::make_tuple(self.h, buffers)},
            list.read_only};
      });
}

void bind_receives(nb::class_<NodeHandle>& node) {
  using This = Self<NodeHandle>;
  node.def("notifications",
           [](This self, std::size_t most) {
             return fields(without_gil([&] { return self.p->value.notifications(most); }));
           })
      .def("notification_fd",
           [](This self) { return without_gil([&] { return self.p->value.notification_fd(); }); })
      .def(
          "next_notification",
          [](This self) { return post(self.h, [&] { return self.p->value.next_notification(); }); })
      .def("next_peer_event",
           [](This self) { return post(self.h, [&] { return self.p->value.next_peer_event(); }); })
      .def("recv",
           [](This self, std::uint64_t tag, std::uint64_t mask, nb::handle into) {
             auto buffer = std::make_unique<Buffer>(into);
             buffer->require_detectable();
             const std::span<std::byte> room = buffer->writable();
             return post(self.h,
                         [&] {
                           return self.p->value.recv(TagFilter{tag, mask}, room);
                         },
                         {std::move(buffer)});
           })
      .def("probe", [](This self, std::uint64_t tag, std::uint64_t mask) -> nb::object {
        const auto found = without_gil([&] { return self.p->value.probe(TagFilter{tag, mask}); });
        if (!found) return nb::none();
        return fields(*found);
      });
}

void bind_peer_calls(nb::class_<NodeHandle>& node) {
  using This = Self<NodeHandle>;
  node.def("identity", [](This self) { return fields(self.p->value.self()); })
      .def("card", [](This self) { return without_gil([&] { return self.p->value.card(); }); })
      .def("introduce",
           [](This self, const std::string& card) {
             return fields(without_gil([&] { return self.p->value.introduce(card); }));
           })
      .def("connect",
           [](This self, const std::string& name, Seconds timeout) {
             return post(self.h, [&] { return self.p->value.connect(name, {duration(timeout)}); });
           })
      .def("disconnect",
           [](This self, const std::string& name, std::optional<std::uint64_t> incarnation,
              Seconds timeout) {
             return post(self.h, [&] {
               const OperationOptions options{duration(timeout)};
               return incarnation
                          ? self.p->value.disconnect(Peer{name, *incarnation, {}, 0, {}}, options)
                          : self.p->value.disconnect(name, options);
             });
           })
      .def("peers",
           [](This self) {
             return fields(call_interruptibly([own = self.p->value] { return own.peers(); }));
           })
      .def("barrier", [](This self, const std::string& name, std::size_t members, Seconds timeout) {
        return post(self.h,
                    [&] { return self.p->value.barrier(name, members, {duration(timeout)}); });
      });
}

void bind_segment(nb::module_& module) {
  using This = Self<SegmentHandle>;
  nb::class_<SegmentHandle>(module, "Segment")
      .def("name", [](This self) { return text(self.p->value.name()); })
      .def("region_sizes",
           [](This self) {
             std::vector<std::size_t> sizes;
             for (const auto region : self.p->value.regions()) sizes.push_back(region.size());
             return sizes;
           })
      .def("memory",
           [](This self, bool read_only) {
             return MemoryHandle{{without_gil([&] { return Memory(self.p->value); }), self.h},
                                 read_only};
           })
      .def("grant",
           [](This self) {
             return GrantHandle(without_gil([&] { return self.p->value.grant(); }), self.h);
           })
      .def("publish",
           [](This self, Seconds timeout) {
             return post(self.h, [&] { return self.p->value.publish({duration(timeout)}); });
           })
      .def("withdraw", [](This self, Seconds timeout) {
        return post(self.h, [&] { return self.p->value.withdraw({duration(timeout)}); });
      });
}

void bind_grant(nb::module_& module) {
  using This = Self<GrantHandle>;
  nb::class_<GrantHandle>(module, "Grant")
      .def("id", [](This self) { return self.p->value.id(); })
      .def("count", [](This self) { return without_gil([&] { return self.p->value.count(); }); })
      .def("landed",
           [](This self, std::uint64_t transfers, Seconds timeout) {
             return post(self.h,
                         [&] { return self.p->value.landed(transfers, {duration(timeout)}); });
           })
      .def("revoke", [](This self, Seconds timeout) {
        return post(self.h, [&] { return self.p->value.revoke({duration(timeout)}); });
      });
}

}  // namespace

void bind_node(nb::module_& module) {
  using This = Self<NodeHandle>;
  bind_segment(module);
  bind_grant(module);
  nb::class_<NodeHandle> node(module, "Node", nb::is_weak_referenceable());
  node.def("__init__",
           [](NodeHandle* self, const nb::dict& given) {
             new (self) NodeHandle(
                 call_interruptibly([options = node_options(given)] { return Node(options); }),
                 nb::none());
           })
      .def("flush",
           [](This self, Seconds timeout) {
             return post(self.h, [&] { return self.p->value.flush({duration(timeout)}); });
           })
      .def("close",
           [](This self, Seconds timeout) {
             return post(self.h, [&] { return self.p->value.close({duration(timeout)}); });
           })
      .def("queue",
           [](This self) {
             return QueueHandle(without_gil([&] { return self.p->value.queue(); }), self.h);
           })
      .def("stats",
           [](This self, bool prometheus) {
             return text(without_gil([&] {
               const Stats stats = self.p->value.stats();
               return prometheus ? to_prometheus(stats) : to_json(stats);
             }));
           })
      .def("leak", [](This self) { self.h.inc_ref(); });
  bind_memory_calls(node);
  bind_receives(node);
  bind_peer_calls(node);
}

}  // namespace farpoint::python
