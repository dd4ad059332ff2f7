#pragma once

#include <curl/curl.h>

#include "rendezvous/remote/url.hpp"

namespace farpoint::rendezvous {

/// What is known about a transfer of libcurl's that failed.
struct CurlFailure {
  CURLcode code = CURLE_OK;
  std::string detail{};      // libcurl's own words.
  int system_error = 0;      // The errno of a failure to make or connect the socket.
  int alert = 0;             // The fatal TLS alert that the server sent, if any.
  bool handshaking = false;  // TCP was connected, but the TLS handshake had not ended.
  bool answered = false;     // The server had answered on this session before.
};

/// Names the cause of the failure, and what to try.
Error explain(const CurlFailure& failure, const ServerUrl& store);

}  // namespace farpoint::rendezvous
