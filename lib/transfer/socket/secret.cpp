#include "transfer/socket/secret.hpp"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include "farpoint/base/error.hpp"

namespace farpoint::detail {

Nonce random_nonce() {
  Nonce nonce;
  if (RAND_bytes(reinterpret_cast<unsigned char*>(nonce.data()), nonce.size()) != 1)
    throw Error(errc::io_error, "OpenSSL gives no random bytes");
  return nonce;
}

std::string make_key() {
  // A node's threads may still answer a peer while the process exits.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  return std::string(text_of(random_nonce()));
}

Proof derive(Purpose purpose, std::string_view secret, const Greeting& greeting,
             const Challenge& challenge) {
  std::string said(text_of(bytes_of(purpose)));
  said.append(text_of(bytes_of(greeting))).append(text_of(bytes_of(challenge)));
  Proof proof;
  if (HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
           reinterpret_cast<const unsigned char*>(said.data()), said.size(),
           reinterpret_cast<unsigned char*>(proof.data()), nullptr) == nullptr)
    throw Error(errc::io_error, "OpenSSL cannot compute HMAC-SHA256");
  return proof;
}

bool same_proof(const Proof& a, const Proof& b) {
  return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace farpoint::detail
