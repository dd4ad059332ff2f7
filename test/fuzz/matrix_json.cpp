// A matrix is refused with an Error, or else written so that it reads back the same.
#include <cstdint>
#include <cstdlib>

#include "farpoint/base/error.hpp"
#include "farpoint/topology/topology.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  farpoint::Topology first;
  try {
    first.read_json({reinterpret_cast<const char*>(data), size});
  } catch (const farpoint::Error&) {
    return 0;
  }
  farpoint::Topology second;
  second.read_json(first.to_json());
  if (second.matrix() != first.matrix()) std::abort();
  if (first.select("cpu:0").has_value() == first.nics().empty()) std::abort();
  return 0;
}
