#include "global/space.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "global/handle.hpp"

namespace farpoint::global {
namespace detail {
namespace {

const std::shared_ptr<SpaceCore>& joined(const std::shared_ptr<SpaceCore>& core) {
  if (!core) throw Error(errc::invalid_argument, "the space is empty or was moved from");
  core->refuse_if_forked();
  return core;
}

std::uint64_t unmapped(const std::vector<MemberInfo>& infos, Member self) {
  std::uint64_t members = 0;
  for (Member member = 1; member <= infos.size(); ++member) {
    if (member != self && infos[member - 1].segment.path() != Path::mapped)
      members |= member_bit(member);
  }
  return members;
}

std::vector<std::string> describe_all(const std::vector<MemberInfo>& infos,
                                      std::string_view space) {
  std::vector<std::string> all;
  all.reserve(infos.size());
  for (const MemberInfo& info : infos)
    all.push_back(
        fmt::format("member {} ({}) of space {}", all.size() + 1, quote(info.name), quote(space)));
  return all;
}

}  // namespace

SpaceCore::SpaceCore(const Node& node, const SpaceOptions& options, Layout space_layout,
                     Segment segment, std::vector<MemberInfo> infos)
    : name(options.name),
      layout(space_layout),
      self(std::ranges::find(infos, node.self().name, &MemberInfo::name) - infos.begin() + 1),
      memory(segment.bytes().data()),
      far_members(unmapped(infos, self)),
      segment_(std::move(segment)),
      descriptions_(describe_all(infos, name)),
      links(node, segment_.name(),
            {self, descriptions_, memory, layout, far_members == 0 ? 0 : options.cache_bytes,
             farpoint::detail::Handles::of(node).timeout({})},
            std::move(infos)) {}

void SpaceCore::add_handle(const ReadCounts& counts) {
  const std::scoped_lock lock(mutex_);
  handles_.insert(&counts);
}

void SpaceCore::remove_handle(const ReadCounts& counts) {
  const std::scoped_lock lock(mutex_);
  handles_.erase(&counts);
  of_ended_handles_.hits += counts.hits;
  of_ended_handles_.misses += counts.misses;
}

SpaceStats SpaceCore::stats() const {
  const Session::Context counts = links.counts();
  const std::scoped_lock lock(mutex_);
  SpaceStats stats = of_ended_handles_;
  for (const ReadCounts* handle : handles_) {
    stats.hits += handle->hits;
    stats.misses += handle->misses;
  }
  stats.invalidations = counts.invalidations;
  stats.evictions = counts.evictions;
  return stats;
}

void check_name(std::string_view kind, std::string_view name) {
  if (name.empty()) throw make_error(errc::invalid_argument, "a {} name cannot be empty", kind);
  if (name.size() > limits::name_size) {
    throw make_error(errc::too_large, "a {} name of {} bytes is past the limit of {}", kind,
                     name.size(), limits::name_size);
  }
}

}  // namespace detail

Member Space::self() const { return detail::joined(core_)->self; }

Member Space::members() const { return detail::joined(core_)->members(); }

SpaceStats Space::stats() const { return detail::joined(core_)->stats(); }

Handle Space::handle() const {
  Handle made;
  made.core_ = std::make_shared<detail::HandleCore>(detail::joined(core_));
  return made;
}

}  // namespace farpoint::global
