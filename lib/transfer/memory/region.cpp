#include "transfer/memory/region.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "farpoint/topology/topology.hpp"
#include "farpoint/ucp/endpoint.hpp"
#include "ucp/blocks.hpp"
#include "ucp/compat/remote_keys.hpp"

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
  if (kind == "cuda:") return ucp::MemoryType::cuda;
  if (supporting(ucp::MemoryType::rocm, domains) == nullptr) {
    throw make_error(errc::unsupported,
                     "memory at {} cannot be used: UCX {} has no ROCm support here; it needs a UCX "
                     "built with it, and a device",
                     location, ucp::version());
  }
  return ucp::MemoryType::rocm;
}

Region::Region(std::span<std::byte> bytes, std::string location, Access access,
               std::span<const Domain> domains)
    : bytes_(bytes),
      location_(std::move(location)),
      access_(access),
      type_(memory_type_at(location_, domains)) {
  if (const auto allocation = bytes.empty() ? std::nullopt : device::find(bytes.data())) {
    set_gpu(*allocation);
    return;
  }
  if (type_ == ucp::MemoryType::cuda) {
    device::require_driver();
    if (!bytes.empty())
      throw make_error(errc::invalid_argument, "CUDA says that this memory is not at {}",
                       location_);
    type_ = ucp::MemoryType::host;
    location_.clear();
  }
  if (!location_.empty()) return;
  const Domain* const detector = supporting(ucp::MemoryType::rocm, domains);
  if (detector != nullptr && !bytes.empty()) {
    type_ = ucp::MemoryType::detect;
    type_ = registration(*detector).type();
  }
  // UCX reports the kind of device, but not its index.
  location_ = on_device() ? "rocm:*" : bytes.empty() ? "*" : location_of(bytes.data());
}

Region::Region(const device::Allocation& allocation)
    : bytes_(allocation.bytes), access_(Access::read_write) {
  set_gpu(allocation);
}

void Region::set_gpu(const device::Allocation& allocation) {
  gpu_ = allocation.ordinal;
  type_ = allocation.managed ? ucp::MemoryType::cuda_managed : ucp::MemoryType::cuda;
  location_ = "cuda:" + std::to_string(gpu_);
}

bool Region::nics_reach_gpu() const {
  const auto refused = [](const Registration& each) { return each.does_rma && !each.memory; };
  return gpu_ >= 0 && std::ranges::any_of(registrations_, &Registration::does_rma) &&
         std::ranges::none_of(registrations_, refused);
}

const ucp::Memory& Region::registration(const Domain& domain) {
  const bool known = domain.rail < registrations_.size() &&
                     registrations_[domain.rail].generation == domain.generation;
  return known ? registrations_[domain.rail].memory : adopt(domain, register_with(domain));
}

ucp::Memory Region::register_with(const Domain& domain) const {
  if (gpu_ >= 0) return register_gpu(domain);
  // With a context current, UCX would also register host memory with CUDA, which no rail needs.
  const device::UseNoDevice no_device;
  return register_as_asked(domain);
}

// UCX gets CUDA memory only for a NIC. Anything else that it did with it would be emulation.
ucp::Memory Region::register_gpu(const Domain& domain) const try {
  if (!domain.does_rma || type_ != ucp::MemoryType::cuda ||
      !ucp::detail::can_put_cuda_memory(domain.context))
    return {};
  std::vector<std::byte> host_bytes(1);
  const Region host(host_bytes, "*", Access::read_write, {});
  const std::vector<std::byte> host_key = host.register_with(domain).pack();
  const device::UseDevice device(gpu_);
  ucp::Memory memory = register_as_asked(domain);
  return ucp::compat::covers_domains_of(memory.pack(), host_key) ? memory : ucp::Memory();
} catch (const Error& error) {
  log::info("a NIC cannot reach memory at {}: {}", location_, error.what());
  return {};
}

ucp::Memory Region::register_as_asked(const Domain& domain) const {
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
  registrations_[domain.rail] = {domain.generation, std::move(memory), domain.does_rma};
  return registrations_[domain.rail].memory;
}

std::shared_ptr<std::byte> allocate_on_device(std::size_t size, std::string_view location) {
  if (location.starts_with("cuda:"))
    return device::allocate(parse_integer<int>(location.substr(5)).value(), size);
  const ucp::Context context({.features = {.rma = true}, .overrides = {{"TLS", "self,rocm_copy"}}});
  const ucp::Memory memory = ucp::Memory::allocate(context, size, {.type = ucp::MemoryType::rocm});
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
  return {std::make_shared<ucp::Memory>(memory), memory.bytes().data()};
}

}  // namespace farpoint::detail
