#include "rendezvous/remote/url.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/format.hpp"
#include "base/network.hpp"
#include "base/system.hpp"
#include "base/text.hpp"

namespace farpoint::rendezvous {
namespace {

constexpr std::string_view malformed = "the rendezvous URL is malformed";
constexpr std::size_t longest_url = 8192;
constexpr std::size_t longest_job = 255;
constexpr std::array tls_parameters{"cacert", "cert", "key"};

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

bool means_tls(std::string_view scheme) {
  return scheme == "https" || scheme == "rediss" || scheme == "etcds";
}

std::string_view without_tls(std::string_view scheme) {
  return scheme.substr(0, scheme.size() - (means_tls(scheme) ? 1 : 0));
}

bool has_blank(std::string_view text) {
  return std::ranges::any_of(text, [](unsigned char each) { return each <= ' '; });
}

/// Splits at commas and semicolons, and trims the items. It keeps empty ones.
std::vector<std::string> list_items(std::string list) {
  std::ranges::replace(list, ';', ',');
  std::vector<std::string> items = split(list, ',');
  for (std::string& item : items) item = join(split_list(item));
  return items;
}

/// Returns where the path or the query starts. A server in the list may have a scheme of its own.
std::size_t end_of_servers(std::string_view rest) {
  std::size_t end = rest.find_first_of("/?#");
  while (end != rest.npos && end > 0 && rest.substr(end - 1).starts_with("://")) {
    end = rest.find_first_of("/?#", end + 2);
  }
  return std::min(end, rest.size());
}

Address server_of(std::string_view text, std::uint16_t default_port) {
  if (has_blank(text)) throw malformed_url("put a comma between servers, and no blank inside one");
  if (text.find('=') != text.npos) throw malformed_url("write parameters as ?NAME=VALUE");
  // A URL's parser would take a bare number for an IPv4 address.
  if (parse_integer<unsigned>(text).value_or(0) != 0) {
    throw malformed_url("write each server as HOST:PORT, not as a port alone");
  }
  if (!text.starts_with('[') && std::ranges::count(text, ':') > 1) {
    throw malformed_url("write each server as HOST:PORT, with an IPv6 address in brackets");
  }
  Address address = parse_address(text, default_port, malformed);
  if (address.port == 0) throw malformed_url("a store cannot be at port 0");
  return address;
}

/// Fills in the addresses of `url`, and its `tls` if the servers have schemes of their own.
void read_servers(std::string_view list, std::uint16_t default_port, ServerUrl& url) {
  std::set<bool> tls;
  if (url.tls) tls.insert(true);
  for (std::string& server : list_items(std::string(list))) {
    if (const std::size_t end = server.find("://"); end != server.npos) {
      const std::string scheme = lower_case(server.substr(0, end));
      // etcd's own tools write its members as http:// or https://.
      if (without_tls(scheme) != url.scheme &&
          (url.scheme != "etcd" || without_tls(scheme) != "http")) {
        throw malformed_url(fmt::format("a server's own scheme does not fit {}://", url.scheme));
      }
      tls.insert(means_tls(scheme));
      server.erase(0, end + std::string_view("://").size());
    } else if (url.addresses.empty()) {
      tls.insert(url.tls);
    }
    url.addresses.push_back(server_of(server, default_port));
  }
  if (url.addresses.empty()) throw malformed_url("it names no host");
  if (tls.size() > 1) throw malformed_url("it mixes schemes with and without TLS");
  url.tls = *tls.begin();
}

void read_parameters(std::string_view query, std::initializer_list<std::string_view> own,
                     ServerUrl& url) {
  std::vector<std::string> known(own.begin(), own.end());
  known.insert(known.end(), tls_parameters.begin(), tls_parameters.end());
  for (const std::string& pair : split(query, '&')) {
    const std::size_t equals = pair.find('=');
    const std::string name = pair.substr(0, equals);
    if (equals == std::string::npos) throw malformed_url("a parameter is not NAME=VALUE");
    if (std::ranges::find(known, name) == known.end()) {
      throw malformed_url(fmt::format("{}:// has no parameter {}; it takes {}", url.scheme,
                                      quote(name), join(known)));
    }
    if (!url.parameters.emplace(name, percent_decode(pair.substr(equals + 1))).second) {
      throw malformed_url(fmt::format("it has the parameter {} twice", name));
    }
  }
  if (!url.parameter("key").empty() && url.parameter("cert").empty()) {
    throw malformed_url("the parameter key needs cert, which names the key's certificate");
  }
  for (const char* name : tls_parameters) url.tls = url.tls || url.parameters.contains(name);
}

/// Whether a list of servers seems to go on after the job, as in `A/job,B:2379`.
bool holds_server(std::string_view path) {
  const std::vector<std::string> items = list_items(std::string(path));
  return path.find("://") != path.npos ||
         (items.size() > 1 && std::any_of(items.begin() + 1, items.end(), [](const auto& item) {
            return parse_host_ports(item.substr(0, item.find('/'))).value_or(HostPorts{}).port != 0;
          }));
}

std::string job_of(std::string_view path) {
  if (holds_server(path)) {
    throw malformed_url("a server follows the job; write /JOB once, after the last server");
  }
  while (path.ends_with('/')) path.remove_suffix(1);
  const std::string job = path.empty() ? "default" : percent_decode(path.substr(1));
  if (job.size() > longest_job) {
    throw make_error(errc::too_large, "a job's name may have {} bytes, not {}", longest_job,
                     job.size());
  }
  return percent_encode(job);
}

}  // namespace

std::string Address::text() const { return format_host_port(host, port); }

std::string ServerUrl::parameter(std::string_view name) const {
  const auto found = parameters.find(name);
  return found == parameters.end() ? "" : found->second;
}

const Address& ServerUrl::only_address() const {
  if (addresses.size() == 1) return addresses.front();
  throw malformed_url(scheme + ":// takes one HOST:PORT" +
                      (scheme == "http" ? "; put etcd:// before a list of etcd's members" : ""));
}

std::string ServerUrl::origin(const Address& address) const {
  return (tls ? "https://" : "http://") + address.text();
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
                    std::initializer_list<std::string_view> own_parameters) {
  if (url.size() > longest_url) {
    throw malformed_url(fmt::format("it is over {} bytes", longest_url));
  }
  ServerUrl result;
  const std::string scheme = lower_case(url.substr(0, url.find(':')));
  result.scheme = without_tls(scheme);
  result.tls = means_tls(scheme);
  url.remove_prefix(scheme.size() + std::string_view("://").size());

  // A list of hosts is not standard URL syntax, so cut it out and parse each host separately.
  const std::size_t hosts_end = end_of_servers(url);
  const std::size_t hosts_start = url.rfind('@') + 1;
  const std::string_view login = url.substr(0, hosts_start);
  if (hosts_start > hosts_end || url.find('#') != url.npos || login.find('/') != login.npos ||
      std::ranges::count(login, '@') > 1) {
    // This may be an unescaped password, which must not be taken for a job and printed.
    throw malformed_url(
        "give USER:PASSWORD@ once, right after the first scheme, and in a password or job write "
        "/ ? # @ as %2F %3F %23 %40");
  }
  read_servers(url.substr(hosts_start, hosts_end - hosts_start), default_port, result);
  const std::string shown_scheme = result.scheme + (result.tls ? "s" : "");

  const std::string rest = fmt::format("{}host{}", login, url.substr(hosts_end));
  if (has_blank(rest)) {
    throw malformed_url("its password, job or parameters hold a blank; write one as %20");
  }
  const ParsedUrl parsed(rest, malformed);
  result.user = percent_decode(parsed.part(CURLUPART_USER));
  result.password = percent_decode(parsed.part(CURLUPART_PASSWORD));
  result.job = job_of(parsed.part(CURLUPART_PATH));
  const std::string query = parsed.part(CURLUPART_QUERY);
  read_parameters(query, own_parameters, result);

  std::vector<std::string> hosts;
  for (const Address& address : result.addresses) hosts.push_back(address.text());
  result.shown = fmt::format("{}://{}/{}{}{}", shown_scheme, join(hosts, ","), result.job,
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
