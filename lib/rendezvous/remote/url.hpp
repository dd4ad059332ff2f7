#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "farpoint/base/error.hpp"

namespace farpoint::rendezvous {

struct Address {
  std::string host;  // An IPv6 address has no brackets here.
  std::uint16_t port = 0;

  /// `HOST:PORT`, as in a URL.
  std::string text() const;
};

/// The decoded parts of `scheme://[USER:PASSWORD@]HOST[:PORT][,HOST...][/JOB][?NAME=VALUE&...]`.
struct ServerUrl {
  std::string scheme;  // As it is without TLS: `http`, `redis` or `etcd`. An added `s` means TLS.
  bool tls = false;
  std::string user;
  std::string password;
  std::vector<Address> addresses;
  std::string job;  // Percent-encoded, so it holds no separator that a back end might use.
  std::map<std::string, std::string, std::less<>> parameters;
  std::string shown;  // The URL without its user and password.

  /// Returns "" if the URL has no such parameter.
  std::string parameter(std::string_view name) const;
  /// Throws unless the URL has exactly one address.
  const Address& only_address() const;
  /// Returns `http://HOST:PORT`, or the same with `https`, which is how libcurl is told of TLS.
  std::string origin(const Address& address) const;
};

/// Every URL takes the TLS parameters `cacert`, `cert` and `key`, besides `own_parameters`.
ServerUrl parse_url(std::string_view url, std::uint16_t default_port,
                    std::initializer_list<std::string_view> own_parameters = {});
/// Throws `invalid_argument`, with a message that starts with `what` and does not repeat `text`.
Address parse_address(std::string_view text, std::uint16_t default_port, std::string_view what);

Error malformed_url(std::string_view why);
std::string percent_encode(std::string_view bytes);
std::string percent_decode(std::string_view text);

}  // namespace farpoint::rendezvous
