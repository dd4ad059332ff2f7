#include "rendezvous/remote/url.hpp"

#include <curl/curl.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/system.hpp"
#include "base/text.hpp"

namespace farpoint::rendezvous {
namespace {

constexpr std::string_view malformed = "the rendezvous URL is malformed";
constexpr std::size_t longest_url = 8192;
constexpr std::size_t longest_job = 255;

using CurlText = Owned<char, curl_free>;

class ParsedUrl {
 public:
  /// `rest` is the URL after its scheme, since libcurl does not know our schemes.
  ParsedUrl(std::string_view rest, std::string_view what) {
    if (rest.empty() || rest.starts_with('/')) {
      throw make_error(errc::invalid_argument, "{}: it names no host", what);
    }
    const CURLUcode code = curl_url_set(url_.get(), CURLUPART_URL,
                                        fmt::format("http://{}", rest).c_str(), CURLU_PATH_AS_IS);
    if (code != CURLUE_OK) {
      throw make_error(errc::invalid_argument, "{}: {}", what, curl_url_strerror(code));
    }
  }

  std::string part(CURLUPart which) const {
    char* text = nullptr;
    curl_url_get(url_.get(), which, &text, 0);
    const CurlText owned(text);
    return text == nullptr ? "" : text;
  }

 private:
  Owned<CURLU, curl_url_cleanup> url_{curl_url()};
};

std::string job_of(std::string_view path) {
  while (path.ends_with('/')) path.remove_suffix(1);
  const std::string job = path.empty() ? "default" : percent_decode(path.substr(1));
  if (job.size() > longest_job) {
    throw make_error(errc::too_large, "a job's name may have {} bytes, not {}", longest_job,
                     job.size());
  }
  return percent_encode(job);
}

}  // namespace

std::string Address::text() const {
  if (host.find(':') == std::string::npos) return fmt::format("{}:{}", host, port);
  return fmt::format("[{}]:{}", host, port);
}

std::string ServerUrl::parameter(std::string_view name) const {
  const auto found = parameters.find(name);
  return found == parameters.end() ? "" : found->second;
}

const Address& ServerUrl::only_address() const {
  if (addresses.size() != 1) throw malformed_url(scheme + ":// takes one HOST:PORT");
  return addresses.front();
}

Address parse_address(std::string_view text, std::uint16_t default_port, std::string_view what) {
  if (text.find_first_of("/?#@") != std::string_view::npos) {
    throw make_error(errc::invalid_argument, "{}: write it as HOST:PORT", what);
  }
  const ParsedUrl parsed(text, what);
  std::string host = parsed.part(CURLUPART_HOST);
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  if (const std::string zone = parsed.part(CURLUPART_ZONEID); !zone.empty()) host += '%' + zone;
  const std::string port = parsed.part(CURLUPART_PORT);
  return {host, port.empty() ? default_port : static_cast<std::uint16_t>(std::stoul(port))};
}

ServerUrl parse_url(std::string_view url, std::uint16_t default_port,
                    std::initializer_list<std::string_view> known_parameters) {
  if (url.size() > longest_url) {
    throw malformed_url(fmt::format("it is over {} bytes", longest_url));
  }
  ServerUrl result;
  result.scheme = url.substr(0, url.find(':'));
  url.remove_prefix(result.scheme.size() + std::string_view("://").size());

  // A list of hosts is not standard URL syntax, so cut it out and parse each host separately.
  const std::size_t hosts_end = std::min(url.find_first_of("/?#"), url.size());
  const std::size_t hosts_start = url.rfind('@') + 1;
  if (hosts_start > hosts_end || url.find('#') != std::string_view::npos) {
    // This is probably an unescaped password, which must not be taken for a job and printed.
    throw malformed_url("in a password or job, write / ? # @ as %2F %3F %23 %40");
  }
  std::vector<std::string> hosts;
  for (const std::string& host : split(url.substr(hosts_start, hosts_end - hosts_start), ',')) {
    result.addresses.push_back(parse_address(host, default_port, malformed));
    if (result.addresses.back().port == 0) throw malformed_url("a store cannot be at port 0");
    hosts.push_back(result.addresses.back().text());
  }
  if (hosts.empty()) throw malformed_url("it names no host");

  const ParsedUrl parsed(fmt::format("{}host{}", url.substr(0, hosts_start), url.substr(hosts_end)),
                         malformed);
  result.user = percent_decode(parsed.part(CURLUPART_USER));
  result.password = percent_decode(parsed.part(CURLUPART_PASSWORD));
  result.job = job_of(parsed.part(CURLUPART_PATH));
  const std::string query = parsed.part(CURLUPART_QUERY);
  for (const std::string& pair : split(query, '&')) {
    const std::size_t equals = pair.find('=');
    const std::string name = pair.substr(0, equals);
    if (equals == std::string::npos) throw malformed_url("a parameter is not NAME=VALUE");
    if (std::ranges::find(known_parameters, name) == known_parameters.end()) {
      const std::string known = join({known_parameters.begin(), known_parameters.end()});
      throw malformed_url(fmt::format("{}:// has no parameter {}; it takes {}", result.scheme,
                                      quote(name), known.empty() ? "none" : known));
    }
    result.parameters[name] = percent_decode(pair.substr(equals + 1));
  }
  result.shown = fmt::format("{}://{}/{}{}{}", result.scheme, join(hosts, ","), result.job,
                             query.empty() ? "" : "?", query);
  return result;
}

Error malformed_url(std::string_view why) {
  return make_error(errc::invalid_argument, "{}: {}", malformed, why);
}

std::string percent_encode(std::string_view bytes) {
  if (bytes.empty()) return {};  // libcurl takes a length of 0 to mean strlen.
  const CurlText text(curl_easy_escape(nullptr, bytes.data(), static_cast<int>(bytes.size())));
  if (!text) throw std::bad_alloc();
  return text.get();
}

std::string percent_decode(std::string_view text) {
  if (text.empty()) return {};
  int size = 0;
  const CurlText bytes(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &size));
  if (!bytes) throw std::bad_alloc();
  return {bytes.get(), static_cast<std::size_t>(size)};
}

}  // namespace farpoint::rendezvous
