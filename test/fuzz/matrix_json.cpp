// A matrix is refused as invalid or too large, or else written so that it reads back the same.
#include <cstdint>
#include <cstdlib>

#include "farpoint/base/error.hpp"
#include "farpoint/topology/topology.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  farpoint::Topology first;
  try {
    first.read_json({reinterpret_cast<const char*>(data), size});
  } catch (const farpoint::Error& error) {
    using farpoint::errc;
    if (error.code() != errc::invalid_argument && error.code() != errc::too_large) std::abort();
    return 0;
  }
  farpoint::Topology second;
  second.read_json(first.to_json());
  if (second.matrix() != first.matrix()) std::abort();
  if (first.select("cpu:0").has_value() == first.nics().empty()) std::abort();
  return 0;
}
