#include "rendezvous/http/routes.hpp"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/keyvalq_struct.h>

#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "base/text.hpp"
#include "rendezvous/backends.hpp"
#include "rendezvous/http/protocol.hpp"
#include "rendezvous/remote/calls.hpp"

namespace farpoint::rendezvous::http {
namespace {

using nlohmann::json;

timeval to_timeval(Duration length) {
  const auto micro =
      std::chrono::ceil<std::chrono::microseconds>(std::max(length, Duration::zero())).count();
  return {micro / 1'000'000, micro % 1'000'000};
}

std::uint64_t parse_number(std::string_view text) {
  if (const auto number = parse_integer<std::uint64_t>(text)) return *number;
  throw make_error(errc::invalid_argument, "{} is not a number", quote(text));
}

// Compares in constant time, so that timing does not reveal how much of a guess was right.
bool same_secret(std::string_view guess, std::string_view secret) {
  std::size_t difference = guess.size() ^ secret.size();
  for (std::size_t i = 0; i < guess.size(); ++i) {
    difference |= static_cast<unsigned char>(guess[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

std::string_view header(evhttp_request* request, const char* name) {
  const char* value = evhttp_find_header(evhttp_request_get_input_headers(request), name);
  return value == nullptr ? "" : value;
}

bool wants_binary(evhttp_request* request) { return header(request, "Accept") == binary_type; }

void reply(evhttp_request* request, Status status, const json& body = json::object()) {
  std::string text;
  if (wants_binary(request)) {
    json::to_msgpack(body, text);
  } else {
    text = body.dump(-1, ' ', false, json::error_handler_t::replace) + '\n';
  }
  evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                    wants_binary(request) ? binary_type.data() : "application/json");
  evbuffer_add(evhttp_request_get_output_buffer(request), text.data(), text.size());
  evhttp_send_reply(request, status, nullptr, nullptr);
}

void refuse(evhttp_request* request, Status status, std::string_view why) {
  reply(request, status, {{"error", why}});
}

}  // namespace

/// A request for `/v1/JOB/ROUTE/NAME?PARAMETERS`, where the name may hold slashes.
class Call {
 public:
  explicit Call(evhttp_request* request) : request_(request) {
    const evhttp_uri* uri = evhttp_request_get_evhttp_uri(request);
    const char* whole_path = evhttp_uri_get_path(uri);
    std::string_view path = whole_path == nullptr ? "" : whole_path;
    const auto next_part = [&path] {
      const std::string_view part = path.substr(0, path.find('/'));
      path.remove_prefix(std::min(part.size() + 1, path.size()));
      return part;
    };
    if (next_part().empty() && next_part() == "v1") {
      job_ = percent_encode(percent_decode(next_part())) + '/';
      route_ = next_part();
      name_ = percent_decode(path);
    }
    check_key(name_);
    const char* query = evhttp_uri_get_query(uri);
    if (evhttp_parse_query_str(query == nullptr ? "" : query, &parameters_) != 0) {
      throw Error(errc::invalid_argument, "the query is malformed");
    }
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { evhttp_clear_headers(&parameters_); }

  evhttp_request* request() const { return request_; }
  bool is(evhttp_cmd_type method) const { return evhttp_request_get_command(request_) == method; }
  const std::string& route() const { return route_; }
  const std::string& name() const { return name_; }
  /// The key in the table, which is the job followed by the name.
  std::string key() const { return job_ + name_; }

  bool has(const char* name) const { return evhttp_find_header(&parameters_, name) != nullptr; }
  std::string_view parameter(const char* name) const {
    if (!has(name)) throw make_error(errc::invalid_argument, "the parameter {} is missing", name);
    return evhttp_find_header(&parameters_, name);
  }

  std::string body() const {
    evbuffer* input = evhttp_request_get_input_buffer(request_);
    std::string bytes(evbuffer_get_length(input), '\0');
    evbuffer_copyout(input, bytes.data(), bytes.size());
    return bytes;
  }

  json describe_key(std::string_view key) const { return bytes(key.substr(job_.size())); }

  json describe(const Store::Entry& entry) const {
    return {{"key", describe_key(entry.key)},
            {"value", bytes(entry.value)},
            {"revision", entry.revision}};
  }

 private:
  json bytes(std::string_view text) const {
    if (!wants_binary(request_)) return text;
    return json::binary(std::vector<std::uint8_t>(text.begin(), text.end()));
  }

  evhttp_request* request_;
  std::string job_;
  std::string route_;
  std::string name_;
  evkeyvalq parameters_{};
};

struct Routes::Waiter {
  Routes* routes;
  evhttp_request* request;
  Waiters::iterator place{};
  Event end{};
};

Routes::Routes(event_base* base, std::string token)
    : base_(base),
      token_(std::move(token)),
      expiry_(evtimer_new(
          base, [](evutil_socket_t, short, void* self) { static_cast<Routes*>(self)->expire(); },
          this)) {}

Routes::~Routes() = default;

void Routes::handle(evhttp_request* request) noexcept {
  try {
    if (!token_.empty() && !same_secret(header(request, "Authorization"), "Bearer " + token_)) {
      evhttp_add_header(evhttp_request_get_output_headers(request), "WWW-Authenticate", "Bearer");
      refuse(request, wrong_token, "send the server's token as `Authorization: Bearer TOKEN`");
      return;
    }
    table_.expire();
    dispatch(Call(request));
  } catch (const Error& error) {
    refuse(request, error.code() == errc::too_large ? oversized : bad_request, error.what());
  } catch (const std::exception&) {
    evhttp_send_error(request, server_fault, nullptr);
  }
}

void Routes::dispatch(const Call& call) {
  const bool get = call.is(EVHTTP_REQ_GET);
  if (get && call.route().empty() && call.key() == "stats/") {
    reply(call.request(), ok, {{"requests", requests_}, {"waiting", waiters_.size()}});
    return;
  }
  ++requests_;
  if (call.route() == "leases" && !get) {
    lease(call);
  } else if (call.route() == "keys" && !call.is(EVHTTP_REQ_POST)) {
    record(call);
  } else if (call.route() == "list" && get) {
    list(call);
  } else if (call.route() == "changes" && get) {
    changes(call);
  } else if (call.route() == "wait" && get) {
    wait(call);
  } else {
    refuse(call.request(), absent,
           "the routes are /v1/JOB/{leases,keys,list,changes,wait} and /v1/stats");
  }
}

void Routes::lease(const Call& call) {
  if (call.is(EVHTTP_REQ_POST)) {
    const Store::Lease lease = table_.grant(checked_ttl(parse_duration(call.parameter("ttl"))));
    expire();
    reply(call.request(), ok, {{"lease", lease}});
  } else if (call.is(EVHTTP_REQ_DELETE)) {
    table_.revoke(parse_number(call.name()));
    expire();
    reply(call.request(), ok);
  } else if (table_.renew(parse_number(call.name()))) {
    reply(call.request(), ok);
  } else {
    refuse(call.request(), lease_gone, "the lease has ended");
  }
}

void Routes::record(const Call& call) {
  evhttp_request* request = call.request();
  if (call.is(EVHTTP_REQ_GET)) {
    const auto entry = table_.get(call.key());
    entry ? reply(request, ok, call.describe(*entry)) : refuse(request, absent, "no such key");
    return;
  }
  if (call.is(EVHTTP_REQ_DELETE)) {
    table_.erase(call.key(), parse_number(call.parameter("revision")))
        ? reply(request, ok)
        : refuse(request, conflict, "the key is not at that revision");
    return;
  }
  const Store::Lease lease = parse_number(call.parameter("lease"));
  std::optional<Store::Revision> expected;
  if (call.has("revision")) expected = parse_number(call.parameter("revision"));
  if (!table_.has_lease(lease)) {
    refuse(request, lease_gone, "the lease has ended");
  } else if (const auto revision = table_.put(call.key(), call.body(), lease, expected)) {
    reply(request, ok, {{"revision", *revision}});
  } else {
    refuse(request, conflict, expected ? "the key is not at that revision" : "the key exists");
  }
}

void Routes::list(const Call& call) const {
  const Store::Listing listing = table_.list(call.key());
  json entries = json::array();
  for (const Store::Entry& entry : listing.entries) entries.push_back(call.describe(entry));
  reply(call.request(), ok, {{"entries", std::move(entries)}, {"revision", listing.revision}});
}

void Routes::changes(const Call& call) const {
  const Store::Changes found = table_.changes(call.key(), parse_number(call.parameter("since")));
  json written = json::array();
  for (const Store::Entry& entry : found.written) written.push_back(call.describe(entry));
  json erased = json::array();
  for (const std::string& key : found.erased) erased.push_back(call.describe_key(key));
  reply(call.request(), ok,
        {{"written", std::move(written)},
         {"erased", std::move(erased)},
         {"complete", found.complete},
         {"revision", table_.revision()}});
}

void Routes::wait(const Call& call) {
  const Store::Revision since = parse_number(call.parameter("since"));
  const timeval length = to_timeval(
      call.has("timeout") ? std::min(parse_duration(call.parameter("timeout")), longest_watch)
                          : longest_watch);
  if (table_.changed_since(call.key(), since)) {
    end_wait(call.request(), true, since);
    return;
  }
  const auto place =
      waiters_.emplace(call.key(), std::make_unique<Waiter>(Waiter{this, call.request()}));
  // evhttp does not read the socket while a reply is pending, so watch it here for a hang-up.
  const evutil_socket_t socket = bufferevent_getfd(
      evhttp_connection_get_bufferevent(evhttp_request_get_connection(call.request())));
  const auto on_end = [](evutil_socket_t, short, void* context) {
    const auto* ended = static_cast<Waiter*>(context);
    ended->routes->finish(ended->place, false);
  };
  Waiter& waiter = *place->second;
  waiter.place = place;
  waiter.end.reset(event_new(base_, socket, EV_READ, on_end, &waiter));
  event_add(waiter.end.get(), &length);
}

void Routes::wake(std::string_view key) {
  for (std::size_t size = 1; size <= key.size() && !waiters_.empty(); ++size) {
    auto [waiter, end] = waiters_.equal_range(key.substr(0, size));
    while (waiter != end) finish(waiter++, true);
  }
}

void Routes::finish(Waiters::iterator waiter, bool changed) {
  evhttp_request* request = waiter->second->request;
  waiters_.erase(waiter);
  end_wait(request, changed, table_.revision() - (changed ? 1 : 0));
}

void Routes::end_wait(evhttp_request* request, bool changed, Store::Revision quiet_until) const {
  reply(request, ok,
        {{"changed", changed}, {"quiet_until", quiet_until}, {"revision", table_.revision()}});
}

void Routes::expire() {
  table_.expire();
  if (table_.next_expiry() == Deadline::max()) return;
  const timeval length = to_timeval(table_.next_expiry() - Clock::now());
  event_add(expiry_.get(), &length);
}

}  // namespace farpoint::rendezvous::http
