#pragma once

#include <string>

#include "transfer/wire/greeting.hpp"

namespace farpoint::detail {

/// What a dialler proves that it holds: the listener's key, or the token that both were given.
struct Secret {
  Credential credential = Credential::none;
  std::string bytes{};
};

Nonce random_nonce();
/// Returns a new random key for a node.
std::string make_key();

/// Each use gets a value of its own, so that one can never stand in for another.
enum class Purpose : std::uint8_t { dialler_proof = 1, listener_proof, tls_key };

/// Returns the HMAC-SHA256 of the purpose and of all that the two sides have said.
Proof derive(Purpose purpose, std::string_view secret, const Greeting& greeting,
             const Challenge& challenge);
/// Takes the same time wherever the two differ.
bool same_proof(const Proof& a, const Proof& b);

}  // namespace farpoint::detail
