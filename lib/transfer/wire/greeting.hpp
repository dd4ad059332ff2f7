#pragma once

// The first bytes on a new connection. Until both sides have proved that they hold the secret, they
// exchange only these, which have fixed sizes:
//
//   dialler                      listener
//   Greeting   ------------->
//              <-------------    Challenge
//   Proof      ------------->
//              <-------------    Proof
//
// `magic` and `version` keep their places in every version, so a mismatch is detected.

#include <array>

#include "transfer/wire/frames.hpp"

namespace farpoint::detail {

inline constexpr std::array<char, 8> greeting_magic{'f', 'a', 'r', 'p', 'o', 'i', 'n', 't'};

using Nonce = std::array<std::byte, 32>;

/// The secret that the dialler will prove. With `none` it only asks who listens.
enum class Credential : std::uint8_t { none, key, token };

struct Greeting {
  std::array<char, 8> magic = greeting_magic;
  std::uint32_t version = wire_version;
  Credential credential = Credential::none;
  std::uint8_t encrypt = 0;
  std::uint16_t reserved = 0;
  std::uint64_t target = 0;  // The incarnation that the dialler means, or 0 for any.
  Nonce nonce{};
};

enum class Verdict : std::uint8_t {
  proceed,  // The listener is the incarnation that the dialler means.
  other_version,
  other_incarnation,
  no_token,  // The dialler offers a token, and the listener has none.
};

/// The listener closes the connection after this, unless the verdict is `proceed` and the dialler
/// has offered a credential.
struct Challenge {
  std::array<char, 8> magic = greeting_magic;
  std::uint32_t version = wire_version;
  Verdict verdict = Verdict::proceed;
  std::uint8_t encrypt = 0;  // The connection uses TLS if either side asks for it.
  std::uint16_t reserved = 0;
  Nonce nonce{};
};

/// An HMAC-SHA256 of the sender's role, the Greeting and the Challenge. A listener that refuses the
/// dialler's proof sends zeroes as its own.
using Proof = std::array<std::byte, 32>;

static_assert(sizeof(Greeting) == 56 && sizeof(Challenge) == 48);

}  // namespace farpoint::detail
