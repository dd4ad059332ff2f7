#pragma once

// The C structures of the two protocols by which Python objects share memory.

#include <nanobind/nanobind.h>

#include <cstdint>

// The buffer protocol entered the stable ABI's headers only in Python 3.11, but 3.10 has the same
// structure and exports the same functions.
extern "C" {
struct Py_buffer {
  void* buf;
  PyObject* obj;
  Py_ssize_t len;
  Py_ssize_t itemsize;
  int readonly;
  int ndim;
  char* format;
  Py_ssize_t* shape;
  Py_ssize_t* strides;
  Py_ssize_t* suboffsets;
  void* internal;
};
PyAPI_FUNC(int) PyObject_CheckBuffer(PyObject* object);
PyAPI_FUNC(int) PyObject_GetBuffer(PyObject* object, Py_buffer* view, int flags);
PyAPI_FUNC(void) PyBuffer_Release(Py_buffer* view);
PyAPI_FUNC(int) PyBuffer_IsContiguous(const Py_buffer* view, char order);
PyAPI_FUNC(int) PyBuffer_FillInfo(Py_buffer* view, PyObject* object, void* data, Py_ssize_t size,
                                  int read_only, int flags);
}

namespace farpoint::python {

inline constexpr int with_format_and_strides = 0x1c;  // PyBUF_RECORDS_RO
inline constexpr int get_buffer_slot = 1;             // Py_bf_getbuffer

/// Version 1 of DLPack, and the unversioned form before it.
namespace dlpack {

enum Device : std::int32_t {
  cpu = 1,
  cuda = 2,
  cuda_host = 3,
  rocm = 10,
  rocm_host = 11,
  cuda_managed = 13,
};

inline constexpr std::uint64_t read_only = 1;
inline constexpr std::uint64_t is_copy = 2;

struct Tensor {
  void* data;
  std::int32_t device_type;
  std::int32_t device_id;
  std::int32_t ndim;
  std::uint8_t code;
  std::uint8_t bits;
  std::uint16_t lanes;
  std::int64_t* shape;
  std::int64_t* strides;  // In elements. Null means dense.
  std::uint64_t byte_offset;
};

struct Unversioned {
  static constexpr const char* name = "dltensor";

  Tensor tensor;
  void* context;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char* name = "dltensor_versioned";

  std::uint32_t major = 1;
  std::uint32_t minor = 0;
  void* context;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Tensor tensor;
};

}  // namespace dlpack
}  // namespace farpoint::python
