#pragma once

#include "farpoint/ucp/endpoint.hpp"

namespace farpoint::ucp::detail {

struct Block {
  std::byte* local = nullptr;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

/// `put_implicit` and `get_implicit` for many blocks, at offsets in the key's range. The caller has
/// checked their bounds on both sides, and none is empty. They stop at the first failure.
Status put_blocks(const Endpoint& endpoint, std::span<const Block> blocks, const RemoteKey& key,
                  Local local);
Status get_blocks(const Endpoint& endpoint, std::span<const Block> blocks, const RemoteKey& key,
                  Local local);

}  // namespace farpoint::ucp::detail
