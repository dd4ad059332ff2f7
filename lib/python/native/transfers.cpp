// Endpoints, batches and remote segments.

#include "handles.hpp"
#include "request.hpp"

namespace farpoint::python {
namespace {

/// A mapped copy of up to this size keeps the GIL, since it takes less time than getting that back.
constexpr std::size_t short_copy = 16 << 10;

// In these two, the Python object keeps the node alive until the handle is gone.
struct Address {
  nb::object segment;
  RemoteAddress value;
  bool mapped;
};

struct Slice {
  nb::object owner;
  const MemoryHandle& memory;
  std::uint64_t offset;
  std::size_t size;
};

struct PyBatch {
  PyBatch() = default;
  PyBatch(const PyBatch&) = delete;
  PyBatch& operator=(const PyBatch&) = delete;

  void hold(nb::handle local, nb::handle remote, bool local_is_read_only) {
    // Each object is held once, however many blocks it has.
    objects[nb::int_(reinterpret_cast<std::uintptr_t>(local.ptr()))] = local;
    objects[nb::int_(reinterpret_cast<std::uintptr_t>(remote.ptr()))] = remote;
    read_only |= local_is_read_only;
  }

  nb::dict objects;  // A request shares it, so `clear` makes a new one.
  Batch value;
  bool read_only = false;
};

template <bool put>
PyRequest transfer(Self<EndpointHandle> self, nb::handle local, std::optional<Address*> remote,
                   const std::optional<nb::bytes>& notify, Seconds timeout, int after_kind,
                   std::uintptr_t after, std::uint64_t grant) {
  const Endpoint& endpoint = self.p->value;
  const TransferOptions options{
      .notify = notify ? std::optional(view(*notify)) : std::nullopt,
      .timeout = duration(timeout),
      .after = {static_cast<GpuWork::Kind>(after_kind), reinterpret_cast<void*>(after)},
      .grant = grant};
  const auto start = [&](const auto&... arguments) {
    if constexpr (put) {
      return endpoint.put(arguments..., options);
    } else {
      return endpoint.get(arguments..., options);
    }
  };

  if (!remote) {
    if (!nb::isinstance<PyBatch>(local))
      throw nb::type_error("a transfer needs a remote address, unless it is of a Batch");
    const auto& batch = nb::cast<const PyBatch&>(local);
    if (!put && batch.read_only) throw read_only_error();
    Loan loan{.objects = batch.objects};
    // Another thread may change the original once the GIL is released.
    const Batch copy = batch.value;
    return post(
        self.h, [&] { return start(copy); }, std::move(loan));
  }
  const Address& address = **remote;
  static const nb::handle slice_type = nb::type<Slice>();
  if (local.type().is(slice_type)) {
    const auto& slice = nb::cast<const Slice&>(local);
    if (!put && slice.memory.read_only) throw read_only_error();
    return post(self.h,
                [&] { return start(slice.memory.value, slice.offset, slice.size, address.value); },
                {.objects = slice.owner});
  }
  auto buffer = std::make_unique<Buffer>(local, Buffer::Unpinned());
  buffer->require_detectable();
  const std::span<std::byte> memory = put ? buffer->region() : buffer->writable();
  const auto start_block = [&] { return start(memory, address.value); };
  if (address.mapped && memory.size() <= short_copy && !notify) {
    Request<> started = start_block();
    Buffer* const in_use = started.done() ? nullptr : buffer.get();
    PyRequest request(std::move(started), self.h, {std::move(buffer)});
    if (in_use != nullptr) in_use->pin(local);
    return request;
  }
  buffer->pin(local);
  return post(self.h, start_block, {std::move(buffer)});
}

template <Word T>
Request<T> start_atomic(const Endpoint& endpoint, int operation, const RemoteAddress& at, T value,
                        T expected, const OperationOptions& options) {
  // These are the values of `farpoint._endpoint.Atomic`.
  switch (operation) {
    case 0:
      return endpoint.fetch_add(at, value, options);
    case 1:
      return endpoint.fetch_and(at, value, options);
    case 2:
      return endpoint.fetch_or(at, value, options);
    case 3:
      return endpoint.fetch_xor(at, value, options);
    case 4:
      return endpoint.swap(at, value, options);
    default:
      return endpoint.compare_swap(at, expected, value, options);
  }
}

template <Word T>
PyRequest atomic(Self<EndpointHandle> self, int operation, const Address& at, T value, T expected,
                 Seconds timeout) {
  const OperationOptions options{duration(timeout)};
  return post(self.h, [&] {
    return start_atomic(self.p->value, operation, at.value, value, expected, options);
  });
}

void bind_endpoint(nb::module_& module) {
  using This = Self<EndpointHandle>;
  nb::class_<EndpointHandle>(module, "Endpoint")
      .def("put", transfer<true>)
      .def("get", transfer<false>)
      .def("atomic32", atomic<std::uint32_t>)
      .def("atomic64", atomic<std::uint64_t>)
      .def("open",
           [](This self, const std::string& name, Seconds timeout) {
             return post(self.h, [&] { return self.p->value.open(name, {duration(timeout)}); });
           })
      .def("fence", [](This self) { without_gil([&] { self.p->value.fence(); }); })
      .def("flush",
           [](This self, Seconds timeout) {
             return post(self.h, [&] { return self.p->value.flush({duration(timeout)}); });
           })
      .def("close",
           [](This self, Seconds timeout) {
             return post(self.h, [&] { return self.p->value.close({duration(timeout)}); });
           })
      .def("notify",
           [](This self, const nb::bytes& payload, Seconds timeout) {
             const std::string_view data = view(payload);
             return post(self.h, [&] { return self.p->value.notify(data, {duration(timeout)}); });
           })
      .def("send",
           [](This self, std::uint64_t tag, nb::handle message, Seconds timeout) {
             auto buffer = std::make_unique<Buffer>(message);
             buffer->require_detectable();
             const std::span<const std::byte> data = buffer->bytes();
             return post(self.h, [&] { return self.p->value.send(tag, data, {duration(timeout)}); },
                         {std::move(buffer)});
           })
      .def("peer", [](This self) { return fields(self.p->value.peer()); })
      .def("status", [](This self) {
        const std::error_code code = without_gil([&] { return self.p->value.status(); });
        return code ? exception_of(Error(code, code.message())) : nb::none();
      });
}

nb::tuple route_fields(const Route& route) {
  nb::list rails;
  for (const Route::RailPair& each : route.rails)
    rails.append(nb::make_tuple(text(each.local_device), text(each.remote_device)));
  return nb::make_tuple(text(to_string(route.path)), text(route.transport), nb::tuple(rails),
                        text(route.reason), route.staged);
}

void bind_remote_segment(nb::module_& module) {
  using This = const RemoteHandle&;
  nb::class_<Address>(module, "RemoteAddress", nb::is_final(), nb::pooled(),
                      "An offset in a peer's segment, from RemoteSegment.at.")
      .def_prop_ro("offset", [](const Address& self) { return self.value.offset(); });
  nb::class_<RemoteHandle>(module, "RemoteSegment")
      .def("at",
           [](Self<RemoteHandle> self, std::uint64_t offset) {
             return Address{nb::borrow(self.h), self.p->value.at(offset), self.p->mapped};
           })
      .def("name", [](This self) { return text(self.value.name()); })
      .def("metadata", [](This self) { return bytes(self.value.metadata()); })
      .def("region_sizes",
           [](This self) {
             const auto sizes = self.value.region_sizes();
             return std::vector(sizes.begin(), sizes.end());
           })
      .def("read_only", [](This self) { return self.value.access() == Access::read_only; })
      .def("path", [](This self) { return text(to_string(self.value.path())); })
      .def("route", [](This self, const std::string& location) {
        return route_fields(without_gil([&] { return self.value.route(location); }));
      });
}

/// `page` is a tuple of the indices, stride, offset, pitch and first region.
struct Pages {
  explicit Pages(const nb::tuple& page)
      : indices(indices_of(page[0])),
        list{indices, nb::cast<std::uint64_t>(page[1]), nb::cast<std::uint64_t>(page[2]),
             nb::cast<std::uint64_t>(page[3]), nb::cast<std::optional<std::size_t>>(page[4])} {}

  std::vector<std::uint64_t> indices;
  PageList list;
};

void bind_batch(nb::module_& module) {
  nb::class_<PyBatch>(module, "Batch")
      .def(nb::init<>())
      .def("_add",
           [](PyBatch& self, Self<Buffer> local, const Address& remote) {
             local.p->require_detectable();
             self.hold(local.h, remote.segment, local.p->read_only());
             self.value.add(local.p->region(), remote.value);
           })
      .def("_add_blocks",
           [](PyBatch& self, Self<MemoryHandle> local, Self<RemoteHandle> remote, std::size_t size,
              nb::handle local_offsets, nb::handle remote_offsets) {
             const auto mine = indices_of(local_offsets);
             const auto theirs = indices_of(remote_offsets);
             self.hold(local.h, remote.h, local.p->read_only);
             self.value.add(local.p->value, remote.p->value, size, mine, theirs);
           })
      .def(
          "_add_pages",
          [](PyBatch& self, Self<MemoryHandle> local, Self<RemoteHandle> remote, std::uint64_t size,
             std::uint64_t rows, std::size_t first_region, std::optional<std::size_t> regions,
             const nb::tuple& local_pages, const nb::tuple& remote_pages) {
            const Pages mine(local_pages);
            const Pages theirs(remote_pages);
            self.hold(local.h, remote.h, local.p->read_only);
            self.value.add_pages(local.p->value, remote.p->value,
                                 {size, rows, first_region, regions}, mine.list, theirs.list);
          })
      .def("_clear",
           [](PyBatch& self) {
             nb::object held = std::exchange(self.objects, nb::dict());
             self.value.clear();
             self.read_only = false;
             drop(held);
           })
      .def("_blocks", [](const PyBatch& self) { return self.value.size(); })
      .def("_bytes", [](const PyBatch& self) { return self.value.bytes(); });
}

}  // namespace

void bind_transfers(nb::module_& module) {
  nb::class_<Slice>(module, "MemorySlice", nb::is_final(),
                    "A range of registered memory, from Memory.slice.");
  nb::class_<MemoryHandle>(module, "Memory")
      .def("location", [](const MemoryHandle& self) { return text(self.value.location()); })
      .def("size", [](const MemoryHandle& self) { return self.value.size(); })
      .def("slice", [](Self<MemoryHandle> self, std::uint64_t offset, std::size_t size) {
        return Slice{nb::borrow(self.h), *self.p, offset, size};
      });
  bind_remote_segment(module);
  bind_batch(module);
  bind_endpoint(module);
}

}  // namespace farpoint::python
