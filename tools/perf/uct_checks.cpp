#include "perf/uct_checks.hpp"

#include <algorithm>
#include <set>

#include "base/format.hpp"
#include "base/text.hpp"
#include "farpoint/ucp/context.hpp"

namespace farpoint::tools::perf {
namespace {

using Layout = Spec::Layout;

constexpr std::array all_layouts{Layout::short_message, Layout::short_iov, Layout::bcopy,
                                 Layout::zcopy};

std::string layout_name(Layout layout) {
  return std::array{"short", "shortiov", "bcopy", "zcopy"}.at(static_cast<std::size_t>(layout));
}

std::string choose_device(const Spec& spec, const Participant& self) {
  std::set<std::string> transports;
  std::vector<std::string> devices;
  for (const ucp::Resource& resource : ucp::resources()) {
    transports.insert(resource.transport);
    if (resource.transport == spec.transport) devices.push_back(resource.device);
  }
  if (devices.empty()) {
    throw make_error(errc::not_found, "UCX has no transport {} on this host; -x takes {}",
                     quote(spec.transport), join({transports.begin(), transports.end()}));
  }
  std::string wanted = spec.device;
  if (wanted.empty() && spec.transport == "tcp" && stays_on_loopback(self)) wanted = "lo";
  if (wanted.empty() && devices.size() == 1) return devices.front();
  if (std::ranges::count(devices, wanted) != 0) return wanted;
  throw make_error(errc::not_found, "{} has {} on this host; -d takes {}", spec.transport,
                   wanted.empty() ? "several devices" : "no device " + quote(wanted),
                   join(devices));
}

class SupportCheck {
 public:
  SupportCheck(const Spec& spec, const uct::Interface& interface)
      : spec_(spec), interface_(interface) {}

  void atomic() const {
    const auto op = static_cast<uct::AtomicOp>(static_cast<int>(spec_.test->verb) -
                                               static_cast<int>(Test::Verb::add));
    refuse(!interface_.supports(op, spec_.size), "has no such atomic of {} bytes", spec_.size);
  }

  void layout_and_size() const {
    const std::string layout = layout_name(spec_.layout);
    const std::optional<uct::SizeLimits> limits = limits_of(spec_.layout);
    refuse(!limits, "has no -D {} for it{}", layout, advice());
    refuse(spec_.size > limits->most, "takes at most {} bytes with -D {}, and -s is {}{}",
           limits->most, layout, spec_.size, advice());
    refuse(spec_.size < limits->least, "takes at least {} bytes with -D {}, and -s is {}{}",
           limits->least, layout, spec_.size, advice());
    refuse(passes_pieces(spec_) && spec_.pieces.size() > limits->most_pieces,
           "takes at most {} pieces with -D {}, and -s has {}", limits->most_pieces, layout,
           spec_.pieces.size());
  }

  void header() const {
    const std::uint64_t size = spec_.header_size;
    const bool zcopy = spec_.layout == Layout::zcopy;
    const std::uint64_t room = zcopy ? spec_.pieces.front() : spec_.size;
    refuse(spec_.layout == Layout::short_message && size != 8,
           "has a header of 8 bytes with -D short, and -H is {}", size);
    refuse(zcopy && size > interface_.longest_header(),
           "takes a header of at most {} bytes, and -H is {}", interface_.longest_header(), size);
    refuse(size > room, "counts the {} bytes of the header (-H) as a part of -s, which {} {}", size,
           room == spec_.size ? "is" : "starts with", room);
  }

  void memory() const {
    for (const ucp::MemoryType type : {spec_.send_memory, spec_.receive_memory}) {
      refuse(!interface_.supports(type), "cannot use {} memory", to_string(type));
      refuse(type != ucp::MemoryType::host && type != ucp::MemoryType::cuda,
             "is given host or cuda memory only, not {}", to_string(type));
    }
    if (spec_.in_host_memory()) return;
    const Test& test = *spec_.test;
    refuse(test.is_message() || test.is_atomic() || test.shape == Test::Shape::ping_pong,
           "is given a GPU's memory only in put_bw, get and get_bw");
    refuse(spec_.send_memory != ucp::MemoryType::host && spec_.layout != Layout::zcopy,
           "needs -D zcopy for the initiator's GPU memory");
  }

  void sides(const Participant& self) const {
    refuse(spec_.transport == "self" && self.role != Role::both, "stays in one process; give -l");
    refuse(spec_.transport == "tcp" && spec_.one_sided,
           "applies a put only when the responder progresses; leave -o out");
  }

 private:
  std::optional<uct::SizeLimits> limits_of(Layout layout) const {
    const Test::Verb verb = spec_.test->verb;
    if (layout == Layout::short_iov && verb != Test::Verb::active) return std::nullopt;
    return interface_.limits(verb == Test::Verb::put   ? uct::Operation::put
                             : verb == Test::Verb::get ? uct::Operation::get
                                                       : uct::Operation::active_message,
                             layout == Layout::zcopy   ? uct::Method::zero_copy
                             : layout == Layout::bcopy ? uct::Method::buffered_copy
                                                       : uct::Method::short_copy);
  }

  /// Names the layouts that take this size.
  std::string advice() const {
    std::vector<std::string> names;
    for (const Layout layout : all_layouts) {
      const auto limits = limits_of(layout);
      if (limits && limits->least <= spec_.size && spec_.size <= limits->most)
        names.push_back(layout_name(layout));
    }
    return names.empty() ? "" : "; try -D " + join(names, " or ");
  }

  template <class... Args>
  void refuse(bool wrong, fmt::format_string<Args...> why, Args&&... arguments) const {
    if (!wrong) return;
    throw make_error(errc::unsupported, "{} cannot run: {} {}", spec_.test->name, spec_.transport,
                     fmt::format(why, std::forward<Args>(arguments)...));
  }

  const Spec& spec_;
  const uct::Interface& interface_;
};

}  // namespace

uct::InterfaceOptions choose_interface(const Spec& spec, const Participant& self) {
  return {.transport = spec.transport,
          .device = choose_device(spec, self),
          .async_mode = static_cast<uct::AsyncMode>(spec.async_mode)};
}

void require_support(const Spec& spec, const Participant& self, const uct::Interface& interface) {
  const SupportCheck check(spec, interface);
  spec.test->is_atomic() ? check.atomic() : check.layout_and_size();
  if (spec.test->is_message()) check.header();
  check.memory();
  check.sides(self);
}

bool passes_pieces(const Spec& spec) {
  return !spec.test->is_atomic() &&
         (spec.layout == Layout::zcopy || spec.layout == Layout::short_iov);
}

}  // namespace farpoint::tools::perf
