#include "global/protocol.hpp"

#include "base/format.hpp"

namespace farpoint::global::detail {

using farpoint::detail::bytes_of_text;

Error expelled_error() {
  return {
      errc::peer_lost,
      "the other members could not reach this one, took it for dead and recovered its locks; it "
      "cannot use the space any more"};
}

Protocol::Protocol(EventLoop& loop, Network& network, const Settings& settings)
    : loop_(loop),
      network_(network),
      self_(settings.self),
      names_(settings.names),
      cache_(settings.cache_bytes),
      context_{.loop = loop,
               .network = network,
               .cache = cache_,
               // Multiples of it must not overflow.
               .timeout = std::min<Duration>(settings.timeout, std::chrono::years(1)),
               .evicted =
                   [this](Address block) {
                     ++context_.evictions;
                     sessions_[block.member() - 1].block_evicted(block.offset());
                   }},
      home_(network, settings.segment, settings.layout, names_.size()) {
  for (Member member = 1; member <= names_.size(); ++member)
    sessions_.emplace_back(context_, member, names_[member - 1]);
  sessions_[self_ - 1].link_up();
}

void Protocol::submit(Member home, std::shared_ptr<Call> call) {
  Session& session = sessions_[home - 1];
  // Nobody waits for a write, so while others are in flight it can share the next frame.
  const bool may_gather = call->request.verb == Verb::write && session.calls() != 0;
  session.submit(std::move(call));
  may_gather && !session.has_full_frame() ? loop_.defer(*this) : loop_.schedule(*this);
}

void Protocol::fail(const Error& error) {
  for (Session& session : sessions_) session.fail(error, true);
}

void Protocol::leave() {
  for (Session& session : sessions_) session.tell({.verb = Verb::leave});
  home_.leave();
  send();
  left_ = true;
}

void Protocol::apply_departures() {
  // Its link to this home may be down, so that this was its only word.
  for_each_member(std::exchange(context_.left, 0),
                  [&](Member member) { home_.member_left(member); });
  if (context_.expelled) home_.expel(self_);
  const std::uint64_t expelled = home_.expelled() & ~std::exchange(expelled_, home_.expelled());
  if (expelled == 0) return;
  if ((expelled & member_bit(self_)) != 0) return fail(expelled_error());
  for_each_member(expelled, [&](Member member) {
    const Error death = make_error(errc::peer_lost, "{} has died", names_[member - 1]);
    sessions_[member - 1].fail(death, true);
    // If it lives, it can still write to its own heap, which a get or a mapping would then read.
    network_.cut_link_to(member, death);
  });
  // The member that recovered the lock may have been cut off from some homes.
  context_.others_expelled |= expelled;
  for (Session& session : sessions_) session.pass_on_expulsions(expelled);
}

bool Protocol::send() {
  for (Member member = 1; member <= sessions_.size(); ++member) {
    if (member == self_) continue;
    for (const std::string& frame : home_.outgoing(member).take())
      network_.send_answer(member, bytes_of_text(frame));
    for (const std::string& frame : sessions_[member - 1].take_frames())
      network_.send_request(member, bytes_of_text(frame));
  }
  Session& own = sessions_[self_ - 1];
  const std::vector<std::string> requests = own.take_frames();
  for (const std::string& frame : requests) home_.receive(self_, bytes_of_text(frame));
  const std::vector<std::string> answers = home_.outgoing(self_).take();
  for (const std::string& frame : answers) own.receive(bytes_of_text(frame));
  return !requests.empty() || !answers.empty();
}

void Protocol::run() {
  if (left_) return;
  do {
    apply_departures();
    home_.settle();
  } while (send());
  Duration next = home_.next_deadline();
  for (const Session& session : sessions_) next = std::min(next, session.next_deadline());
  if (next >= timer_) return;
  timer_ = next;
  loop_.set_timer(*this, deadline_after(std::max(next - network_.now(), Duration(1)), loop_.now()));
}

void Protocol::on_timer(Deadline /*now*/) {
  if (left_) return;
  const Duration now = network_.now();
  timer_ = Duration::max();
  if (home_.next_deadline() <= now) home_.time_passed();
  for (Session& session : sessions_) {
    if (session.next_deadline() <= now) session.time_passed();
  }
  loop_.schedule(*this);
}

}  // namespace farpoint::global::detail
