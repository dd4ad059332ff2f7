#pragma once

#include "farpoint/ucp/endpoint.hpp"

namespace farpoint::ucp::detail {

struct Block {
  std::byte* local = nullptr;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

/// These do `put_implicit` or `get_implicit` for each block, and stop at the first failure. Offsets
/// count from the start of the key's range. The caller has checked the bounds on both sides, and no
/// block is empty. All blocks lie in one type of memory.
Status put_blocks(const Endpoint& endpoint, std::span<const Block> blocks, const RemoteKey& key,
                  Local local);
Status get_blocks(const Endpoint& endpoint, std::span<const Block> blocks, const RemoteKey& key,
                  Local local);

/// Whether CUDA memory may be the local side of the context's puts and gets.
bool can_put_cuda_memory(const Context& context);

}  // namespace farpoint::ucp::detail
