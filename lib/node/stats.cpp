#include "node/stats.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "node/core.hpp"
#include "transfer/context/stats_text.hpp"

namespace farpoint {

Stats Node::stats() const {
  detail::NodeCore& core = detail::Handles::of(*this);
  const detail::Reactor::Lock lock(core.reactor());
  core.require_open();
  return core.engine().stats();
}

Request<Stats> detail::peer_stats(const Endpoint& endpoint) {
  const auto& [core, state] = Handles::of(endpoint);
  Link& link = *state->link;
  const Reactor::Change change(core->reactor());
  if (core->reactor().closed()) return refused<Stats>(core);
  const auto request = core->engine().make_request<TimedRequest<Stats>>();
  const Duration timeout = core->timeout({});
  request->begin(timeout, [name = link.peer().name, timeout] {
    return make_error(errc::timed_out, "{} did not answer within {}; it may be stopped or cut off",
                      quote(name), format_duration(timeout));
  });
  const auto answered = [request, &link](std::string_view text) {
    try {
      if (link.failure()) throw Error(*link.failure());
      request->value = decode_stats(text);
      request->end();
    } catch (const Error& error) {
      request->end(error);
    }
  };
  if (link.check_alive()) {
    link.ask_stats(answered);
  } else {
    answered({});
  }
  return make_request<Stats>(core, core->reactor(), request);
}

}  // namespace farpoint
