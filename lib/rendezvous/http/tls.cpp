#include "rendezvous/http/tls.hpp"

#include <event2/bufferevent_ssl.h>
#include <openssl/err.h>

#include "base/format.hpp"
#include "base/text.hpp"
#include "rendezvous/http/protocol.hpp"

namespace farpoint::rendezvous::http {
namespace {

Error unusable_file(std::string_view kind, const std::string& file, std::string_view cure) {
  const unsigned long first = ERR_get_error();
  ERR_clear_error();
  const char* const reason = ERR_reason_error_string(first);
  const std::string why = ERR_SYSTEM_ERROR(first)
                              ? std::generic_category().message(ERR_GET_REASON(first))
                              : fmt::format("{}; {}", reason == nullptr ? "unknown" : reason, cure);
  return make_error(errc::invalid_argument, "cannot serve TLS with the {} {}: {}", kind,
                    quote(file), why);
}

}  // namespace

ServerUrl parse_store_url(std::string_view url) {
  ServerUrl parsed = parse_url(url, default_port, {"server_cert", "server_key"});
  for (const char* name : {"server_cert", "server_key"}) {
    parsed.tls = parsed.tls || parsed.parameters.contains(name);
  }
  return parsed;
}

ServerTls::ServerTls(const std::string& cert, const std::string& key) {
  if (cert.empty()) throw Error(errc::invalid_argument, "a server's key needs its certificate");
  if (!context_) throw Error(errc::io_error, "OpenSSL cannot set up TLS");
  SSL_CTX* const context = context_.get();
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  // OpenSSL would otherwise ask the terminal for an encrypted key's password.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  ERR_clear_error();
  if (SSL_CTX_use_certificate_chain_file(context, cert.c_str()) != 1) {
    throw unusable_file("certificate", cert, "it must be a PEM file");
  }
  const std::string& key_file = key.empty() ? cert : key;
  if (SSL_CTX_use_PrivateKey_file(context, key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    throw unusable_file("key", key_file,
                        "it must be the certificate's key, in PEM and without a password");
  }
}

bufferevent* ServerTls::accept(event_base* base) const {
  SSL* const tls = SSL_new(context_.get());
  if (tls == nullptr) return nullptr;
  return bufferevent_openssl_socket_new(base, -1, tls, BUFFEREVENT_SSL_ACCEPTING,
                                        BEV_OPT_CLOSE_ON_FREE);
}

}  // namespace farpoint::rendezvous::http
