// Takes memory from Python objects, and gives a segment's memory to them.

#include "buffers.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "handles.hpp"

namespace farpoint::python {
namespace {

Error gaps_error() {
  return {errc::invalid_argument,
          "the buffer is not contiguous in C order; pass a contiguous copy, or name its pieces "
          "with a Batch"};
}

/// Whether a `struct` format has a pointer to an object. A field's name stands between colons.
bool holds_objects(const char* format) {
  for (bool in_name = false; format != nullptr && *format != '\0'; ++format) {
    if (*format == ':') in_name = !in_name;
    if (*format == 'O' && !in_name) return true;
  }
  return false;
}

std::span<std::byte> dense_bytes(const dlpack::Tensor& tensor) {
  std::int64_t count = 1;
  bool dense = true;
  for (std::int32_t axis = tensor.ndim; axis-- > 0; count *= tensor.shape[axis])
    dense &= tensor.strides == nullptr || tensor.shape[axis] == 1 || tensor.strides[axis] == count;
  if (!dense && count != 0) throw gaps_error();
  const std::size_t bits = std::size_t{tensor.bits} * tensor.lanes;
  if (bits % 8 != 0)
    throw Error(errc::unsupported, "the tensor's elements are no whole bytes; view it as uint8");
  return {static_cast<std::byte*>(tensor.data) + tensor.byte_offset, count * bits / 8};
}

template <class Managed>
Managed* inside(nb::handle capsule) {
  return PyCapsule_IsValid(capsule.ptr(), Managed::name) != 0
             ? static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::name))
             : nullptr;
}

/// One region of a segment, for other libraries to use in place.
struct View {
  std::span<std::byte> bytes() const {
    const Segment& own = nb::cast<const SegmentHandle&>(segment).value;
    if (!region) return own.bytes();
    if (*region >= own.regions().size()) throw nb::index_error();
    return own.regions()[*region];
  }

  nb::object segment;
  std::optional<std::size_t> region;  // Unset for the only one.
  bool read_only;
  std::int32_t device_type;
  std::int32_t device_id;
};

int export_buffer(PyObject* self, Py_buffer* buffer, int flags) noexcept try {
  buffer->obj = nullptr;
  const View& own = nb::cast<const View&>(nb::handle(self));
  const std::span<std::byte> memory = own.bytes();
  if (own.device_type != dlpack::cpu)
    throw Error(errc::unsupported, "the memory is on a GPU; take it with from_dlpack");
  return PyBuffer_FillInfo(buffer, self, memory.data(), static_cast<Py_ssize_t>(memory.size()),
                           own.read_only, flags);
} catch (const std::exception& error) {
  PyErr_SetString(PyExc_BufferError, error.what());
  return -1;
}

/// The consumer may call the deleter on any thread, and even after the interpreter has gone.
template <class Managed>
nb::object export_tensor(const View& own, std::uint8_t code, std::uint8_t bits,
                         std::vector<std::int64_t> shape) {
  struct Exported {
    Managed managed{};
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> strides;
    std::shared_ptr<void> segment;
  };
  auto exported = std::make_unique<Exported>();
  exported->shape = std::move(shape);
  exported->strides.assign(exported->shape.size(), 1);
  for (std::size_t axis = exported->shape.size(); axis-- > 1;)
    exported->strides[axis - 1] = exported->strides[axis] * exported->shape[axis];
  exported->segment = share(own.segment);
  Managed& managed = exported->managed;
  managed.tensor = {.data = own.bytes().data(),
                    .device_type = own.device_type,
                    .device_id = own.device_id,
                    .ndim = static_cast<std::int32_t>(exported->shape.size()),
                    .code = code,
                    .bits = bits,
                    .lanes = 1,
                    .shape = exported->shape.data(),
                    .strides = exported->strides.data(),
                    .byte_offset = 0};
  if (dense_bytes(managed.tensor).size() != own.bytes().size())
    throw Error(errc::invalid_argument, "the shape does not fit the region");
  managed.context = exported.get();
  managed.deleter = [](Managed* self) { delete static_cast<Exported*>(self->context); };
  if constexpr (std::is_same_v<Managed, dlpack::Versioned>)
    managed.flags = own.read_only ? dlpack::read_only : 0;
  PyObject* const capsule = PyCapsule_New(&managed, Managed::name, [](PyObject* self) {
    if (auto* const unused = inside<Managed>(self)) unused->deleter(unused);
  });
  if (capsule == nullptr) throw nb::python_error();
  std::ignore = exported.release();
  return nb::steal(capsule);
}

nb::tuple shape_of(const Buffer& buffer) {
  nb::list shape;
  if (const dlpack::Tensor* tensor = buffer.tensor()) {
    for (std::int32_t i = 0; i < tensor->ndim; ++i) shape.append(tensor->shape[i]);
  } else {
    for (int i = 0; i < buffer.view().ndim; ++i) shape.append(buffer.view().shape[i]);
  }
  return nb::tuple(shape);
}

PyObject* arrays_function(const char* name) {
  return nb::object(nb::module_::import_("farpoint._arrays").attr(name)).release().ptr();
}

}  // namespace

Buffer::Buffer(nb::handle object, Unpinned /*tag*/) {
  if (take_buffer(object)) return;
  static PyObject* adapt = nullptr;  // A guarded initialiser could deadlock with the GIL.
  if (adapt == nullptr) adapt = arrays_function("adapt");
  const nb::object adapted = call_python(adapt, object);
  const nb::object source = adapted[0];
  if (!take_buffer(source)) take_tensor(source);
  read_only_ |= !nb::cast<bool>(adapted[1]);
}

void Buffer::pin(nb::handle object) {
  if (PyBytes_CheckExact(object.ptr()) || PyByteArray_CheckExact(object.ptr())) return;
  static PyObject* pin_memory = nullptr;
  if (pin_memory == nullptr) pin_memory = arrays_function("pin");
  pin_ = call_python(pin_memory, object);
}

bool Buffer::take_buffer(nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) return false;
  if (enter_python(
          [&] { return PyObject_GetBuffer(object.ptr(), &view_, with_format_and_strides); }) != 0) {
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
    PyErr_Clear();
    view_.obj = nullptr;
    return false;
  }
  const bool objects = holds_objects(view_.format);
  if (objects || PyBuffer_IsContiguous(&view_, 'C') == 0) {
    release();
    throw objects ? Error(errc::invalid_argument, "an array of Python objects cannot be moved")
                  : gaps_error();
  }
  bytes_ = {static_cast<std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  read_only_ = view_.readonly != 0;
  return true;
}

// The capsule stays unused, so its own destructor gives the tensor back.
void Buffer::take_tensor(nb::handle capsule) {
  if (const auto* const versioned = inside<dlpack::Versioned>(capsule)) {
    if (versioned->major != 1)
      throw Error(errc::unsupported, "the tensor comes in a version of DLPack after 1");
    tensor_ = &versioned->tensor;
    // A write to a copy would be lost.
    read_only_ = (versioned->flags & (dlpack::read_only | dlpack::is_copy)) != 0;
  } else if (const auto* const unversioned = inside<dlpack::Unversioned>(capsule)) {
    tensor_ = &unversioned->tensor;
  } else {
    throw nb::type_error("__dlpack__ did not return an unused DLPack capsule");
  }
  using namespace dlpack;
  constexpr std::array known{cpu, cuda, cuda_host, rocm, rocm_host, cuda_managed};
  if (std::ranges::count(known, tensor_->device_type) == 0)
    throw Error(errc::unsupported, "the tensor is on neither a CPU, a CUDA GPU nor a ROCm GPU");
  bytes_ = dense_bytes(*tensor_);
  if (tensor_->data == nullptr && !bytes_.empty())
    throw Error(errc::invalid_argument, "the tensor has no memory");
  capsule_ = nb::borrow(capsule);
}

void Buffer::release() noexcept {
  if (view_.obj != nullptr) enter_python([this] { PyBuffer_Release(&view_); });
  if (capsule_.is_valid()) drop(capsule_);
  if (pin_.is_valid()) drop(pin_);
}

std::span<std::byte> Buffer::writable() const {
  if (read_only_) throw read_only_error();
  return bytes_;
}

void Buffer::require_detectable() const {
  if (tensor_ != nullptr && tensor_->device_type == dlpack::rocm)
    throw Error(errc::unsupported, "ROCm memory must go through Node.register_memory");
}

Error read_only_error() { return {errc::read_only, "the local buffer is read-only"}; }

std::vector<std::uint64_t> indices_of(nb::handle object) {
  if (Py_buffer array; PyObject_CheckBuffer(object.ptr()) != 0) {
    if (PyObject_GetBuffer(object.ptr(), &array, with_format_and_strides) != 0)
      throw nb::python_error();
    const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> held(&array, PyBuffer_Release);
    const std::string_view format = array.format != nullptr ? array.format : "B";
    // A negative index becomes one that is out of bounds.
    if (array.ndim == 1 && array.itemsize == 8 && PyBuffer_IsContiguous(&array, 'C') != 0 &&
        (format == "l" || format == "L" || format == "q" || format == "Q")) {
      std::vector<std::uint64_t> indices(array.len / 8);
      if (array.len != 0) std::memcpy(indices.data(), array.buf, array.len);
      return indices;
    }
  }
  static PyObject* as_array = nullptr;
  if (as_array == nullptr) as_array = arrays_function("index_array");
  return indices_of(call_python(as_array, object));
}

BufferList::BufferList(const nb::tuple& buffers) {
  for (const nb::handle each : buffers) {
    const auto& buffer = nb::cast<const Buffer&>(each);
    regions.push_back(buffer.region());
    read_only |= buffer.read_only();
  }
}

void bind_buffers(nb::module_& module) {
  nb::class_<Buffer>(module, "Buffer")
      .def(nb::init<nb::handle>())
      .def_prop_ro("size", [](const Buffer& self) { return self.bytes().size(); })
      .def_prop_ro("read_only", &Buffer::read_only)
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("element",
                   [](const Buffer& self) -> nb::object {
                     if (const dlpack::Tensor* tensor = self.tensor())
                       return nb::make_tuple(tensor->code, tensor->bits, tensor->lanes);
                     return text(self.view().format != nullptr ? self.view().format : "B");
                   })
      .def_prop_ro("device", [](const Buffer& self) {
        const dlpack::Tensor* const tensor = self.tensor();
        return tensor != nullptr ? nb::make_tuple(tensor->device_type, tensor->device_id)
                                 : nb::make_tuple(static_cast<int>(dlpack::cpu), 0);
      });

  static const PyType_Slot slots[] = {{get_buffer_slot, reinterpret_cast<void*>(export_buffer)},
                                      {}};
  nb::class_<View>(module, "View", nb::type_slots(slots))
      .def("__init__",
           [](View* self, Self<SegmentHandle> segment, std::optional<std::size_t> region,
              bool read_only, std::int32_t device_type, std::int32_t device_id) {
             new (self) View{nb::borrow(segment.h), region, read_only, device_type, device_id};
           })
      .def_prop_ro("_size", [](const View& self) { return self.bytes().size(); })
      .def("_tensor", [](const View& self, bool versioned, std::uint8_t code, std::uint8_t bits,
                         const std::vector<std::int64_t>& shape) {
        return versioned ? export_tensor<dlpack::Versioned>(self, code, bits, shape)
                         : export_tensor<dlpack::Unversioned>(self, code, bits, shape);
      });
}

}  // namespace farpoint::python
