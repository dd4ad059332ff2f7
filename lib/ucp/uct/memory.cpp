#include "ucp/uct/memory.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "ucp/uct/state.hpp"

namespace farpoint::uct {
namespace {

unsigned memory_flags(const MemoryOptions& options) {
  constexpr std::array<unsigned, 4> remote{0, UCT_MD_MEM_ACCESS_REMOTE_PUT,
                                           UCT_MD_MEM_ACCESS_REMOTE_GET,
                                           UCT_MD_MEM_ACCESS_REMOTE_ATOMIC};
  return remote.at(static_cast<std::size_t>(options.access)) | UCT_MD_MEM_ACCESS_LOCAL_READ |
         UCT_MD_MEM_ACCESS_LOCAL_WRITE | (options.non_blocking ? UCT_MD_MEM_FLAG_NONBLOCK : 0);
}

}  // namespace

/// `address` is null if the memory is the caller's.
struct Memory::Native : ucp::compat::Extensible<uct_allocated_memory_t> {};

Memory::Memory(const Interface& interface, std::size_t size, const MemoryOptions& options)
    : interface_(interface.state()), native_(std::make_unique<Native>()) {
  ucp::detail::call_or_throw(interface_.cannot("allocate " + format_size(size)), [&] {
    return uct_iface_mem_alloc(interface_.native.get(), size, memory_flags(options), "farpoint",
                               native_.get());
  });
  bytes_ = {static_cast<std::byte*>(native_->address), size};
}

Memory::Memory(const Interface& interface, std::span<std::byte> bytes, const MemoryOptions& options)
    : interface_(interface.state()), native_(std::make_unique<Native>()), bytes_(bytes) {
  ucp::detail::call_or_throw(interface_.cannot("register " + format_size(bytes.size())), [&] {
    return uct_md_mem_reg(interface_.domain.get(), bytes.data(), bytes.size(),
                          memory_flags(options), &native_->memh);
  });
}

Memory::~Memory() {
  const Teardown teardown;
  if (native_->address != nullptr) {
    uct_iface_mem_free(native_.get());
  } else {
    uct_md_mem_dereg(interface_.domain.get(), native_->memh);
  }
}

std::vector<std::byte> Memory::pack() const {
  if (!interface_.domain_has(UCT_MD_FLAG_NEED_RKEY)) return {};
  std::vector<std::byte> key(
      std::max<std::size_t>(interface_.domain_attributes.rkey_packed_size, 1));
  ucp::detail::call_or_throw(interface_.cannot("pack a remote key"), [&] {
    return ucp::compat::pack_key(interface_.domain.get(), native_->memh, bytes_, key.data());
  });
  return key;
}

Pieces::Pieces(const Memory& memory, std::span<const std::span<std::byte>> ranges)
    : list_(std::make_unique<uct_iov[]>(ranges.size())), count_(ranges.size()) {
  for (std::size_t i = 0; i < count_; ++i) {
    list_[i] = {.buffer = ranges[i].data(),
                .length = ranges[i].size(),
                .memh = memory.native_->memh,
                .stride = 0,
                .count = 1};
  }
}

Pieces::~Pieces() = default;

}  // namespace farpoint::uct
