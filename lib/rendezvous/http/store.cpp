#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "rendezvous/backends.hpp"
#include "rendezvous/http/protocol.hpp"
#include "rendezvous/remote/http_client.hpp"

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

class HttpStore final : public BuiltinStore {
 public:
  HttpStore(const ServerUrl& url, const StoreOptions& options)
      : BuiltinStore(url.shown),
        base_(fmt::format("http://{}/v1/{}/", url.only_address().text(), url.job)),
        token_(http::choose_token(options.token, url)),
        timeout_(options.timeout),
        client_(url.shown, {}) {}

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
    const std::string target = route("wait", prefix);
    const CallLimits limits{deadline, stop};
    return wait_across_outages(limits, timeout_, [&] {
      const std::chrono::milliseconds length(limits.within(longest_watch).milliseconds_left());
      const json body =
          call("GET", fmt::format("{}?since={}&timeout={}ms", target, since, length.count()), {},
               {deadline_after(timeout_, Clock::now() + length), stop})
              .body;
      since = body.at("revision");
      return body.at("changed").get<bool>();
    });
  }

 private:
  struct Answer {
    long status;
    json body;
  };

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
  return std::make_shared<HttpStore>(parse_url(url, http::default_port), options);
}

}  // namespace farpoint::rendezvous
