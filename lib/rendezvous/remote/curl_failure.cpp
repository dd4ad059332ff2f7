#include "rendezvous/remote/curl_failure.hpp"

#include <openssl/ssl.h>

#include "base/format.hpp"
#include "base/system.hpp"

namespace farpoint::rendezvous {
namespace {

// libcurl gives one code to causes that have different cures, and only its words tell them apart.
bool mentions(const CurlFailure& failure, std::string_view words) {
  return failure.detail.find(words) != std::string::npos;
}

Error untrusted_server(const CurlFailure& failure, const ServerUrl& store) {
  const char* const cure = mentions(failure, "subject name") || mentions(failure, "common name")
                               ? "name the host as its certificate does"
                           : mentions(failure, "expired") || mentions(failure, "not yet valid")
                               ? "renew its certificate, or check this host's clock"
                           : store.parameter("cacert").empty()
                               ? "name its authority with ?cacert=FILE"
                               : "check that cacert holds the authority that signed it";
  return make_error(errc::unauthorized, "the store {} is not trusted: {}; {}", store.shown,
                    failure.detail, cure);
}

bool refuses_certificate(int alert) {
  return (alert >= SSL_AD_BAD_CERTIFICATE && alert <= SSL_AD_CERTIFICATE_UNKNOWN) ||
         alert == SSL_AD_UNKNOWN_CA || alert == SSL_AD_ACCESS_DENIED ||
         alert == SSL_AD_DECRYPT_ERROR || alert == SSL_AD_CERTIFICATE_REQUIRED;
}

Error untrusted_client(const CurlFailure& failure, const ServerUrl& store) {
  if (store.parameter("cert").empty()) {
    return make_error(errc::unauthorized,
                      "the store {} needs a client certificate; name one with ?cert=FILE&key=FILE",
                      store.shown);
  }
  return make_error(errc::unauthorized,
                    "the store {} refused the client certificate: {}; use a valid one from an "
                    "authority that the server trusts",
                    store.shown, SSL_alert_desc_string_long(failure.alert));
}

}  // namespace

Error explain(const CurlFailure& failure, const ServerUrl& store) {
  const auto unreachable = [&](std::string_view why) {
    return make_error(errc::unreachable, "cannot reach the store {}: {}", store.shown, why);
  };
  const std::string plain_hint =
      fmt::format("if the server speaks no TLS, write {}:// and name no TLS files", store.scheme);
  // Under TLS 1.3 the refusal comes after the handshake, so any later step may be the one to fail.
  if (refuses_certificate(failure.alert)) return untrusted_client(failure, store);
  switch (failure.code) {
    case CURLE_ABORTED_BY_CALLBACK:
      return make_error(errc::cancelled, "the call to the store {} was stopped", store.shown);
    case CURLE_OPERATION_TIMEDOUT:
      if (failure.handshaking) {
        return make_error(errc::timed_out,
                          "the store {} did not answer the TLS handshake in time; {}", store.shown,
                          plain_hint);
      }
      return make_error(errc::timed_out, "the store {} did not answer in time", store.shown);
    case CURLE_PEER_FAILED_VERIFICATION:
      return untrusted_server(failure, store);
    case CURLE_SSL_CONNECT_ERROR:
      // Before TLS 1.3, this alert is how OpenSSL refuses a client that has no certificate.
      return unreachable(fmt::format("the TLS handshake failed: {}; {}", failure.detail,
                                     failure.alert == SSL_AD_HANDSHAKE_FAILURE
                                         ? "the server may need a client certificate"
                                         : plain_hint));
    case CURLE_SSL_CERTPROBLEM:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_BAD_FUNCTION_ARGUMENT:
      return make_error(errc::invalid_argument, "cannot use the TLS files of the store {}: {}",
                        store.shown, failure.detail);
    case CURLE_OUT_OF_MEMORY:
      return system_error("cannot reach the store " + store.shown, ENOMEM);
    case CURLE_COULDNT_CONNECT: {
      const int number = failure.system_error;
      if (number == EMFILE || number == ENFILE) {
        return system_error("cannot reach the store " + store.shown, number);
      }
      return unreachable((number == 0 ? failure.detail : std::generic_category().message(number)) +
                         "; is its server running?");
    }
    default:
      if (failure.answered || store.tls) return unreachable(failure.detail);
      return unreachable(
          fmt::format("{}; if the server expects TLS, write {}s://, and otherwise check the port",
                      failure.detail, store.scheme));
  }
}

}  // namespace farpoint::rendezvous
