#include "transfer/memory/region.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "farpoint/topology/topology.hpp"
#include "farpoint/ucp/endpoint.hpp"

namespace farpoint::detail {
namespace {

const Domain* supporting(ucp::MemoryType type, std::span<const Domain> domains) {
  const auto found = std::ranges::find_if(
      domains, [&](const Domain& domain) { return domain.context.supports(type); });
  return found == domains.end() ? nullptr : &*found;
}

}  // namespace

ucp::MemoryType memory_type_at(std::string_view location, std::span<const Domain> domains) {
  if (location.empty() || location == "*") return ucp::MemoryType::host;
  const std::size_t colon = std::min(location.find(':'), location.size() - 1);
  const std::string_view kind = location.substr(0, colon + 1);
  const std::string_view index = location.substr(colon + 1);
  if ((kind != "cpu:" && kind != "cuda:" && kind != "rocm:") || index.empty() || index.size() > 4 ||
      index.find_first_not_of("0123456789") != std::string_view::npos) {
    throw make_error(errc::invalid_argument, "{} is no location; write cpu:N, cuda:N or rocm:N",
                     quote(location));
  }
  if (kind == "cpu:") return ucp::MemoryType::host;
  const auto type = kind == "cuda:" ? ucp::MemoryType::cuda : ucp::MemoryType::rocm;
  if (supporting(type, domains) == nullptr) {
    throw make_error(errc::unsupported,
                     "memory at {} cannot be used: UCX {} has no {} support here; it needs a UCX "
                     "built with it, and a device",
                     location, ucp::version(), kind == "cuda:" ? "CUDA" : "ROCm");
  }
  return type;
}

Region::Region(std::span<std::byte> bytes, std::string location, Access access,
               std::span<const Domain> domains)
    : bytes_(bytes),
      location_(std::move(location)),
      access_(access),
      type_(memory_type_at(location_, domains)) {
  if (!location_.empty()) return;
  const Domain* detector = supporting(ucp::MemoryType::cuda, domains);
  if (detector == nullptr) detector = supporting(ucp::MemoryType::rocm, domains);
  if (detector != nullptr && !bytes.empty()) {
    type_ = ucp::MemoryType::detect;
    type_ = registration(*detector).type();
  }
  if (on_device()) {
    // UCX reports the kind of device, but not its index.
    location_ = type_ == ucp::MemoryType::cuda || type_ == ucp::MemoryType::cuda_managed ? "cuda:*"
                                                                                         : "rocm:*";
  } else {
    location_ = bytes.empty() ? "*" : location_of(bytes.data());
  }
}

const ucp::Memory& Region::registration(const Domain& domain) {
  const bool known = domain.rail < registrations_.size() &&
                     registrations_[domain.rail].generation == domain.generation;
  return known ? registrations_[domain.rail].memory : adopt(domain, register_with(domain));
}

ucp::Memory Region::register_with(const Domain& domain) const {
  if (access_ == Access::read_write) return {domain.context, bytes_, {.type = type_}};
  try {
    return ucp::Memory::read_only(domain.context, bytes_, {.type = type_});
  } catch (const Error& error) {
    if (error.code() != errc::unsupported || on_device()) throw;
    return {};
  }
}

const ucp::Memory& Region::adopt(const Domain& domain, ucp::Memory memory) {
  if (domain.rail >= registrations_.size()) registrations_.resize(domain.rail + 1);
  registrations_[domain.rail] = {domain.generation, std::move(memory)};
  return registrations_[domain.rail].memory;
}

ucp::Memory allocate_on_device(std::size_t size, ucp::MemoryType type) {
  const std::string transports =
      type == ucp::MemoryType::cuda ? "self,cuda_copy" : "self,rocm_copy";
  const ucp::Context context({.features = {.rma = true}, .overrides = {{"TLS", transports}}});
  ucp::Memory memory = ucp::Memory::allocate(context, size, {.type = type});
  // The CPU cannot write device memory, so this process zeroes it with UCP puts to itself.
  const ucp::Worker worker(context);
  const ucp::Endpoint self(worker, worker.address(), {.error_handling = ucp::ErrorHandling::none});
  const ucp::RemoteKey key = self.unpack(memory.pack());
  const std::vector<std::byte> zeroes(std::min(size, std::size_t{4} << 20U));
  for (std::size_t done = 0; done < size; done += zeroes.size()) {
    self.put(std::span(zeroes).first(std::min(zeroes.size(), size - done)), memory.address() + done,
             key)
        .wait();
  }
  self.flush().wait();
  return memory;
}

}  // namespace farpoint::detail
