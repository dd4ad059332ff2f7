#pragma once

#include <event2/event.h>
#include <event2/http.h>

#include <map>

#include "base/system.hpp"
#include "rendezvous/table.hpp"

namespace farpoint::rendezvous::http {

using Event = Owned<event, event_free>;

class Call;

/// Answers the server's requests from one table, on the event loop's thread. Nothing here blocks.
class Routes {
 public:
  Routes(event_base* base, std::string token);
  Routes(const Routes&) = delete;
  Routes& operator=(const Routes&) = delete;
  ~Routes();

  void handle(evhttp_request* request) noexcept;

 private:
  struct Waiter;
  using Waiters = std::multimap<std::string, std::unique_ptr<Waiter>, std::less<>>;

  void dispatch(const Call& call);
  void lease(const Call& call);
  void record(const Call& call);
  void list(const Call& call) const;
  void changes(const Call& call) const;
  void wait(const Call& call);
  void wake(std::string_view key);
  void finish(Waiters::iterator waiter, bool changed);
  void end_wait(evhttp_request* request, bool changed, Store::Revision quiet_until) const;
  void expire();

  event_base* base_;
  std::string token_;
  Table table_{[this](std::string_view key) { wake(key); }};
  Event expiry_;
  Waiters waiters_;  // By prefix.
  std::uint64_t requests_ = 0;
};

}  // namespace farpoint::rendezvous::http
