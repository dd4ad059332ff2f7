#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "base/system.hpp"
#include "rendezvous/remote/url.hpp"

/// Definitions that the server and its client share. docs/rendezvous.md lists the routes.
namespace farpoint::rendezvous::http {

constexpr std::uint16_t default_port = 7420;
/// The client asks for this in place of JSON, which cannot hold arbitrary bytes.
constexpr std::string_view binary_type = "application/msgpack";

enum Status : int {
  ok = 200,
  bad_request = 400,
  wrong_token = 401,
  absent = 404,
  conflict = 409,
  lease_gone = 410,
  oversized = 413,
  server_fault = 500,
};

/// Returns the token in the URL, or else `given`, or else `FARPOINT_TOKEN`.
inline std::string choose_token(std::string given, const ServerUrl& url = {}) {
  if (!url.user.empty()) given = url.user;
  if (!url.password.empty()) given = url.password;
  if (given.empty()) given = environment("FARPOINT_TOKEN");
  if (given.size() > 1024 ||
      !std::ranges::all_of(given, [](char c) { return c >= ' ' && c <= '~'; }) ||
      given.starts_with(' ') || given.ends_with(' ')) {
    throw Error(errc::invalid_argument,
                "a token is up to 1024 printable ASCII characters, with no space at either end");
  }
  return given;
}

}  // namespace farpoint::rendezvous::http
