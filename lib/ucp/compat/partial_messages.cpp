#include "ucp/compat/partial_messages.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "base/log.hpp"
#include "base/system.hpp"
#include "ucp/compat/imports.hpp"
#include "ucp/compat/peer_death.hpp"
#include "ucp/own_calls.hpp"

namespace farpoint::ucp::compat {
namespace {

// Fragments

// These headers are part of UCX's wire format, which is the same in all versions.
struct FirstHeader {
  std::uint64_t tag;
  std::uint64_t total;
  std::uint64_t id;
};
constexpr std::size_t synchronous_header_size = sizeof(FirstHeader) + 16;

struct MiddleHeader {
  std::uint64_t id;
  std::uint64_t offset;
};

using FragmentHandler = ucs_status_t (*)(void* worker, void* data, std::size_t size, unsigned);
FragmentHandler ucx_on_first = nullptr;
FragmentHandler ucx_on_synchronous_first = nullptr;
FragmentHandler ucx_on_middle = nullptr;
// Only a UCX that was built with statistics has the last parameter.
void (*ucx_on_match)(void* matching, void* request, std::uint64_t id, int counter) = nullptr;
std::atomic<bool> following = false;

template <class Header>
Header read_header(const void* data) {
  Header header{};
  std::memcpy(&header, data, sizeof header);
  return header;
}

PartialMessages* messages_of(const void* worker) {
  PartialMessages* const messages = ProgressGuard::current();
  return messages != nullptr && messages->worker() == worker && following ? messages : nullptr;
}

template <FragmentHandler& ucx_handler, std::size_t header_size>
ucs_status_t on_first_fragment(void* worker, void* data, std::size_t size, unsigned flags) {
  if (PartialMessages* const messages = messages_of(worker)) {
    const auto header = read_header<FirstHeader>(data);
    messages->first_arrived(header.id, header.total, size - header_size,
                            socket_that_delivered(static_cast<std::byte*>(data) + size));
  }
  return ucx_handler(worker, data, size, flags);
}

ucs_status_t on_middle_fragment(void* worker, void* data, std::size_t size, unsigned flags) {
  if (PartialMessages* const messages = messages_of(worker))
    messages->more_arrived(read_header<MiddleHeader>(data).id, size - sizeof(MiddleHeader));
  return ucx_on_middle(worker, data, size, flags);
}

void on_match(void* matching, void* request, std::uint64_t id, int counter) {
  if (PartialMessages* const messages = ProgressGuard::current()) messages->matched(id);
  ucx_on_match(matching, request, id, counter);
}

// Worker ids

/// How far a worker's message ids can get from its own id.
constexpr std::uint64_t most_messages = std::uint64_t{1} << 44U;

std::uint64_t (*ucx_generate_id)(std::uint64_t seed) = nullptr;

// A new worker draws its own id, and then its first message id with a seed of zero. UCX's ids come
// from the clock, so those of one host lie too close together for this purpose.
std::uint64_t generate_id(std::uint64_t seed) {
  thread_local std::uint64_t last = 0;
  if (!detail::in_own_call()) return ucx_generate_id(seed);
  if (seed != 0) last = random_id();
  return last;
}

// The table is never destroyed, because a static endpoint may be destroyed during exit.
std::unordered_map<ucp_ep_h, std::uint64_t>& peer_ids() {
  static auto& ids = *new std::unordered_map<ucp_ep_h, std::uint64_t>;
  return ids;
}

// The address starts with the peer's worker id. Only late versions have the last parameter.
ucs_status_t (*ucx_choose_lanes)(ucp_ep_h, unsigned, const void*, const void* address, void*,
                                 void*) = nullptr;
void (*ucx_destroy_endpoint)(ucp_ep_h) = nullptr;

ucs_status_t choose_lanes(ucp_ep_h endpoint, unsigned flags, const void* transports,
                          const void* address, void* indices, void* needs_flush) {
  if (const auto id = read_header<std::uint64_t>(address); id != 0) {
    const std::scoped_lock lock(detail::tables_mutex());
    peer_ids()[endpoint] = id;
  }
  return ucx_choose_lanes(endpoint, flags, transports, address, indices, needs_flush);
}

void destroy_endpoint(ucp_ep_h endpoint) {
  {
    const std::scoped_lock lock(detail::tables_mutex());
    peer_ids().erase(endpoint);
  }
  ucx_destroy_endpoint(endpoint);
}

template <class Function>
bool wrap_in_libucp(const char* name, Function*& original, Function* replacement) {
  return find_symbol(name, original) && redirect_import("libucp.so", name, replacement);
}

void redirect_fragment_calls() {
  following = wrap_in_libucp("ucp_tag_frag_list_process_queue", ucx_on_match, on_match) &&
              wrap_in_libucp("ucp_eager_middle_handler", ucx_on_middle, on_middle_fragment) &&
              wrap_in_libucp("ucp_eager_first_handler", ucx_on_first,
                             on_first_fragment<ucx_on_first, sizeof(FirstHeader)>) &&
              wrap_in_libucp("ucp_eager_sync_first_handler", ucx_on_synchronous_first,
                             on_first_fragment<ucx_on_synchronous_first, synchronous_header_size>);
  const bool ids = wrap_in_libucp("ucs_generate_uuid", ucx_generate_id, generate_id) &&
                   wrap_in_libucp("ucp_ep_destroy_base", ucx_destroy_endpoint, destroy_endpoint) &&
                   wrap_in_libucp("ucp_wireup_init_lanes", ucx_choose_lanes, choose_lanes);
  if (!following || !ids)
    log::info("cannot redirect the calls of libucp.so, so a receive may outlive its sender");
}

}  // namespace

void follow_fragments() {
  static std::once_flag once;
  std::call_once(once, redirect_fragment_calls);
}

PartialMessages::Message& PartialMessages::find_or_add(std::uint64_t id) {
  const auto found = std::ranges::find(messages_, id, &Message::id);
  return found != messages_.end() ? *found : messages_.emplace_back(Message{.id = id});
}

void PartialMessages::add_bytes(Message& message, std::size_t size) {
  message.received += size;
  if (message.received != message.total) return;
  message = messages_.back();
  messages_.pop_back();
}

void PartialMessages::first_arrived(std::uint64_t id, std::size_t total, std::size_t size,
                                    SocketId socket) {
  Message& message = find_or_add(id);
  message.total = total;
  message.socket = socket;
  add_bytes(message, size);
}

void PartialMessages::more_arrived(std::uint64_t id, std::size_t size) {
  add_bytes(find_or_add(id), size);
}

void PartialMessages::matched(std::uint64_t id) {
  const auto found = std::ranges::find(messages_, id, &Message::id);
  if (found != messages_.end()) found->matched = true;
}

void PartialMessages::endpoint_failed(ucp_ep_h endpoint) {
  const std::scoped_lock lock(detail::tables_mutex());
  const auto found = peer_ids().find(endpoint);
  if (found == peer_ids().end()) return;
  lost_workers_.push_back(found->second);
  busy_rounds_ = 0;
}

void PartialMessages::find_lost_messages() {
  const std::uint64_t closed = closed_sockets();
  const bool some_closed = std::exchange(closed_sockets_, closed) != closed;
  for (Message& message : messages_) {
    const auto sent_it = [&](std::uint64_t worker) { return message.id - worker < most_messages; };
    message.lost |= message.socket ? some_closed && !is_open(message.socket)
                                   : std::ranges::any_of(lost_workers_, sent_it);
  }
  lost_workers_.clear();
}

[[gnu::noinline]] unsigned PartialMessages::end_lost_receives(unsigned events) {
  // What a dead sender has left in a queue may still complete its message, so this waits until the
  // queues are empty, or have been read for longer than any of them is.
  constexpr unsigned most_busy_rounds = 16384;
  if (events != 0 && ++busy_rounds_ < most_busy_rounds) return 0;
  busy_rounds_ = 0;
  find_lost_messages();
  return std::erase_if(messages_, [this](const Message& message) {
    if (!message.lost || !message.matched) return false;
    // This stands for all the missing bytes. Its offset is past any buffer, so UCX copies none.
    MiddleHeader rest{.id = message.id, .offset = std::uint64_t{1} << 62U};
    ending_one_ = true;
    ucx_on_middle(worker_, &rest, sizeof rest + message.total - message.received, 0);
    ending_one_ = false;
    return true;
  });
}

}  // namespace farpoint::ucp::compat
