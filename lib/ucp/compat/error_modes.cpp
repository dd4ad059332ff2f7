#include "ucp/compat/error_modes.hpp"

#include <array>
#include <cstring>
#include <map>

#include "base/format.hpp"
#include "base/text.hpp"
#include "ucp/compat/version.hpp"
#include "ucp/own_calls.hpp"

namespace farpoint::ucp::compat {
namespace {

struct Mismatch {
  std::uintptr_t endpoint;
  ErrorHandling expected;  // The mode of that endpoint.
  ErrorHandling got;
};

// All versions write "ep 0x7f12: asymmetric ... level mismatch (expected: 1, got: 0)".
std::optional<Mismatch> parse_mismatch(std::string_view text) {
  const std::size_t start = text.find(": asymmetric endpoint configuration");
  if (start == std::string::npos) return std::nullopt;
  const auto mode_after = [&](std::string_view label) {
    const std::size_t at = text.find(label, start);
    return at == std::string::npos ? std::nullopt
                                   : parse_integer<int>(text.substr(at + label.size(), 1));
  };
  const std::size_t digits = text.rfind('x', start) + 1;
  const auto endpoint = parse_integer<std::uintptr_t>(text.substr(digits, start - digits), 16);
  const auto expected = mode_after("expected: ");
  const auto got = mode_after("got: ");
  if (!endpoint || !expected || !got) return std::nullopt;
  return Mismatch{*endpoint, static_cast<ErrorHandling>(*expected),
                  static_cast<ErrorHandling>(*got)};
}

std::string explain_modes(ErrorHandling own, ErrorHandling peers) {
  return fmt::format(
      "the two ends differ in error handling: this one has {}, and the peer has {}; set "
      "EndpointOptions::error_handling, or err_mode in a UCP program, to the same mode on both",
      name_of(own), name_of(peers));
}

// The table is never destroyed, because a static worker may be destroyed during exit.
auto& mode_mismatches() {
  static auto& explanations = *new std::map<std::uintptr_t, std::string>;
  return explanations;
}

}  // namespace

static_assert(static_cast<int>(ErrorHandling::none) == UCP_ERR_HANDLING_MODE_NONE &&
              static_cast<int>(ErrorHandling::peer) == UCP_ERR_HANDLING_MODE_PEER);

void set_error_handling(ucp_ep_params_t& params, ErrorHandling mode, std::string_view what) {
  if (mode < ErrorHandling::none || mode > ErrorHandling::failover)
    throw make_error(errc::invalid_argument, "{}: the mode is no ErrorHandling", what);
  if (mode == ErrorHandling::failover && older_than(21)) {
    throw make_error(errc::unsupported,
                     "{}: ErrorHandling::failover needs UCX 1.21 or later, and this is UCX {}; use "
                     "ErrorHandling::peer",
                     what, ucp_get_version_string());
  }
  // UCX numbers the modes alike. Its older headers lack the third, which their enum cannot hold.
  static_assert(sizeof params.err_mode == sizeof mode);
  std::memcpy(&params.err_mode, &mode, sizeof mode);
}

bool has_few_protocols(ErrorHandling mode) {
  return mode == ErrorHandling::failover && older_than(23);
}

std::string name_of(ErrorHandling mode) {
  constexpr std::array names{"none", "peer", "failover"};
  const auto index = static_cast<std::size_t>(mode);
  return index < names.size() ? fmt::format("ErrorHandling::{}", names.at(index))
                              : fmt::format("UCP's mode {}", index);
}

// The endpoint in the line is the one that UCX made for the peer's connection.
std::optional<std::string> explain_differing_modes(std::string_view logged) {
  const std::optional<Mismatch> found = parse_mismatch(logged);
  return found ? std::optional(explain_modes(found->got, found->expected)) : std::nullopt;
}

void note_differing_modes(std::string_view line) {
  const std::optional<Mismatch> found = parse_mismatch(line);
  if (!found) return;
  const std::scoped_lock lock(detail::tables_mutex());
  mode_mismatches()[found->endpoint] = explain_modes(found->expected, found->got);
}

bool has_differing_modes(ucp_ep_h endpoint) {
  const std::scoped_lock lock(detail::tables_mutex());
  return mode_mismatches().contains(reinterpret_cast<std::uintptr_t>(endpoint));
}

std::optional<std::string> take_differing_modes(ucp_ep_h endpoint) {
  const std::scoped_lock lock(detail::tables_mutex());
  const auto found = mode_mismatches().extract(reinterpret_cast<std::uintptr_t>(endpoint));
  return found ? std::optional(found.mapped()) : std::nullopt;
}

}  // namespace farpoint::ucp::compat
