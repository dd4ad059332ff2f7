#pragma once

#include "protocols.hpp"
#include "runtime.hpp"

namespace farpoint::python {

/// The memory of a Python object, which stays where it is for as long as this lives. The GIL must
/// be held to make or destroy one.
class Buffer {
 public:
  /// Throws unless `object` is one dense run of plain data.
  explicit Buffer(nb::handle object) : Buffer(object, Unpinned()) { pin(object); }
  /// The caller must `pin` this one, unless it is done with the memory before Python runs again.
  struct Unpinned {};
  Buffer(nb::handle object, Unpinned);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { release(); }

  /// Keeps NumPy and torch from reallocating the memory, which they do even while it is lent.
  void pin(nb::handle object);

  std::span<const std::byte> bytes() const { return bytes_; }
  /// Throws if the buffer is read-only.
  std::span<std::byte> writable() const;
  /// For calls that take writable memory and are told by other means not to write it.
  std::span<std::byte> region() const { return bytes_; }
  bool read_only() const { return read_only_; }
  /// Null if the memory came by the buffer protocol.
  const dlpack::Tensor* tensor() const { return tensor_; }
  const Py_buffer& view() const { return view_; }
  /// Throws for memory that the library would mistake for the host's unless it is registered.
  void require_detectable() const;

 private:
  bool take_buffer(nb::handle object);
  void take_tensor(nb::handle capsule);
  void release() noexcept;

  std::span<std::byte> bytes_;
  bool read_only_ = false;
  Py_buffer view_{};
  const dlpack::Tensor* tensor_ = nullptr;
  nb::object capsule_;
  nb::object pin_;
};

Error read_only_error();

/// Copies a sequence of integers, or an array of them.
std::vector<std::uint64_t> indices_of(nb::handle object);

/// Several Buffers, for one segment or one Memory.
struct BufferList {
  explicit BufferList(const nb::tuple& buffers);

  std::vector<std::span<std::byte>> regions;
  bool read_only = false;
};

}  // namespace farpoint::python
