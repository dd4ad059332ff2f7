// The input is a record without its checksum, which a fuzzer would never guess. A record is refused
// with bad_record, or else written so that it reads back the same.
#include "membership/records.hpp"

#include <cstdint>
#include <cstdlib>

#include "membership/keys.hpp"
#include "transfer/wire/descriptor_json.hpp"
#include "transfer/wire/handshake.hpp"

namespace {

using namespace farpoint;
using namespace farpoint::detail;

// Throwing is slow under the sanitizers, so only a text that names `kind` is tried.
template <class Rewrite>
void check(const std::string& text, std::string_view kind, Rewrite rewrite) {
  if (text.find(kind) == std::string::npos) return;
  std::string written;
  try {
    written = rewrite(text);
  } catch (const Error& error) {
    if (error.code() != errc::bad_record) std::abort();
    return;
  }
  if (rewrite(written) != written) std::abort();
}

std::string rewrite_card(const std::string& card) { return encode_card(decode_card(card)); }

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using Text = const std::string&;
  const std::string raw(reinterpret_cast<const char*>(data), size);
  const std::string text = with_checksum(raw);
  check(raw, "crc32", [](Text t) { return encode(decode_segment(t)); });
  check(text, "", [](Text t) { return encode(decode_segment(t)); });
  check(text, "introduction", [](Text t) { return encode(decode_introduction(t)); });
  if (text.find("card") != std::string::npos) {
    check("farpoint:" + Json(Base64{text}).get<std::string>(), "", rewrite_card);
  }
  check(raw, "farpoint:", rewrite_card);
  check(text, "rail", [](Text t) { return encode(decode_rail(t)); });
  check(text, "request", [](Text t) {
    return encode_request(decode_request({keys::request(2, 1), t}));
  });
  check(text, "node", [](Text t) { return encode_node(decode_node({keys::node("n"), t})); });
  check(text, "segment", [](Text t) {
    return encode_segment("n", decode_segment(Store::Entry{keys::segment("n", "s"), t}).info);
  });
  check(text, "tombstone", [](Text t) {
    return encode_tombstone(decode_tombstone({keys::tombstone(1), t}));
  });
  check(text, "round", [](Text t) {
    const Store::Entry entry{keys::round("b"), t};
    return encode_round("b", decode_round(entry), decode_tally(entry));
  });
  check(text, "released", [](Text t) {
    return encode_released("b", decode_released({keys::released("b", 2, 1), t}));
  });
  check(text, "arrival", [](Text t) {
    return encode_arrival("b", 2, decode_arrival({keys::arrival("b", 2, 1), t}));
  });
  check(text, "outcome", [](Text t) {
    return encode_outcome("b", 2, decode_outcome({keys::outcome("b", 2), t}));
  });
  return 0;
}
