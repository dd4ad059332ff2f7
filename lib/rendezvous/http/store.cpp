#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "rendezvous/backends.hpp"
#include "rendezvous/http/protocol.hpp"
#include "rendezvous/http/tls.hpp"
#include "rendezvous/remote/http_client.hpp"
#include "rendezvous/remote/remote_store.hpp"

namespace farpoint::rendezvous {
namespace {

using nlohmann::json;

std::string bytes_of(const json& field) {
  const auto& bytes = field.get_binary();
  return {bytes.begin(), bytes.end()};
}

Store::Entry entry_of(const json& entry) {
  return {bytes_of(entry.at("key")), bytes_of(entry.at("value")), entry.at("revision")};
}

class HttpStore : public BuiltinStore {
 public:
  HttpStore(const ServerUrl& url, const StoreOptions& options)
      : BuiltinStore(url.shown),
        base_(fmt::format("{}/v1/{}/", url.origin(url.only_address()), url.job)),
        token_(http::choose_token(options.token, url)),
        timeout_(options.timeout),
        client_(url) {}

  Lease grant(Duration ttl) override {
    return call("POST", fmt::format("leases?ttl={}ns", checked_ttl(ttl).count())).body.at("lease");
  }

  bool renew(Lease lease) override {
    return call("PUT", fmt::format("leases/{}", lease)).status == http::ok;
  }

  void revoke(Lease lease) override { call("DELETE", fmt::format("leases/{}", lease)); }

  bool erase(std::string_view key, Revision expected) override {
    return call("DELETE", fmt::format("{}?revision={}", route("keys", key), expected)).status ==
           http::ok;
  }

  std::optional<Entry> get(std::string_view key) override {
    const Answer answer = call("GET", route("keys", key));
    if (answer.status != http::ok) return std::nullopt;
    return entry_of(answer.body);
  }

  Listing list(std::string_view prefix) override {
    const json body = call("GET", route("list", prefix)).body;
    Listing listing{.entries = {}, .revision = body.at("revision")};
    for (const json& entry : body.at("entries")) listing.entries.push_back(entry_of(entry));
    return listing;
  }

  bool wait(std::string_view prefix, Revision since, Deadline deadline,
            std::stop_token stop) override {
    return await(prefix, since, {deadline, stop});
  }

  std::unique_ptr<Feed> follow(std::string_view prefix) override {
    check_key(prefix);
    return std::make_unique<ServerFeed>(*this, prefix);
  }

 private:
  struct Answer {
    long status;
    json body;
  };

  class ServerFeed final : public Feed {
   public:
    ServerFeed(HttpStore& store, std::string_view prefix) : store_(store), prefix_(prefix) {}

    Changes next(Deadline deadline, std::stop_token stop) override {
      if (since_ != 0 && Clock::now() < deadline) {
        store_.await(prefix_, since_, {deadline, stop});
        if (stop.stop_requested()) return {};
      }
      const Answer answer =
          store_.call("GET", fmt::format("{}?since={}", route("changes", prefix_), since_));
      if (answer.status == http::absent) {  // The server of release 0.1.0 has no such route.
        Listing listing = store_.list(prefix_);
        since_ = listing.revision;
        return {.written = std::move(listing.entries), .complete = true};
      }
      since_ = answer.body.at("revision");
      Changes changes{.complete = answer.body.at("complete")};
      for (const json& entry : answer.body.at("written"))
        changes.written.push_back(entry_of(entry));
      for (const json& key : answer.body.at("erased")) changes.erased.push_back(bytes_of(key));
      return changes;
    }

   private:
    HttpStore& store_;
    std::string prefix_;
    Revision since_ = 0;  // No server has this revision, so the first answer is complete.
  };

  // Advances `since` over the changes elsewhere, which may have filled the server's history.
  bool await(std::string_view prefix, Revision& since, const CallLimits& limits) {
    const std::string target = route("wait", prefix);
    return wait_across_outages(limits, timeout_, [&] {
      const std::chrono::milliseconds length(limits.within(longest_watch).milliseconds_left());
      const json body =
          call("GET", fmt::format("{}?since={}&timeout={}ms", target, since, length.count()), {},
               {deadline_after(timeout_, Clock::now() + length), limits.stop})
              .body;
      since = body.value("quiet_until", body.at("revision").get<Revision>());
      return body.at("changed").get<bool>();
    });
  }

  static std::string route(std::string_view name, std::string_view key) {
    check_key(key);
    return fmt::format("{}/{}", name, percent_encode(key));
  }

  std::optional<Revision> put(std::string_view key, std::string_view value, Lease lease,
                              std::optional<Revision> expected) override {
    std::string query = fmt::format("?lease={}", lease);
    if (expected) query += fmt::format("&revision={}", *expected);
    const Answer answer =
        call("PUT", route("keys", key) + query, value, {deadline_after(timeout_)});
    if (answer.status == http::lease_gone) throw lease_ended(url());
    if (answer.status != http::ok) return std::nullopt;
    return answer.body.at("revision").get<Revision>();
  }

  Answer call(const char* method, const std::string& target) {
    return call(method, target, {}, {deadline_after(timeout_)});
  }

  Answer call(const char* method, const std::string& target, std::string_view body,
              const CallLimits& limits) {
    HttpClient::Request request{.method = method, .url = base_ + target, .body = body};
    request.headers.push_back(fmt::format("Accept: {}", http::binary_type));
    if (!token_.empty()) request.headers.push_back("Authorization: Bearer " + token_);
    const HttpClient::Reply reply = client_.send(request, limits);

    json answer = json::from_msgpack(reply.body, true, false);
    if (!answer.is_object()) {
      throw make_error(errc::unreachable,
                       "{} is not a Farpoint server (it answered with HTTP status {}); check the "
                       "URL's scheme and port",
                       url(), reply.status);
    }
    if (reply.status == http::wrong_token) {
      throw make_error(errc::unauthorized, "the store {} {}; set FARPOINT_TOKEN to the server's",
                       url(), token_.empty() ? "needs a token" : "refused the token");
    }
    if (reply.status != http::ok && reply.status != http::absent &&
        reply.status != http::conflict && reply.status != http::lease_gone) {
      throw make_error(errc::io_error, "the store {} failed: {:?}", url(),
                       answer.value("error", ""));
    }
    return {reply.status, std::move(answer)};
  }

  std::string base_;
  std::string token_;
  Duration timeout_;
  HttpClient client_;
};

}  // namespace

std::shared_ptr<Store> open_http(std::string_view url, const StoreOptions& options) {
  return make_remote_store<HttpStore>(options.timeout, http::parse_store_url(url), options);
}

}  // namespace farpoint::rendezvous
