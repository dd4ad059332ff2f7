#include "transfer/wire/handshake.hpp"

#include "transfer/wire/descriptor_json.hpp"

namespace farpoint::detail {

std::string encode(const Hello& hello) {
  return dump_record({{"name", hello.name},
                      {"incarnation", Hex{hello.incarnation}},
                      {"born", Hex{hello.born}},
                      {"serial", hello.serial},
                      {"target", Hex{hello.target}},
                      {"ucx_version", hello.ucx_version},
                      {"rail", hello.rail}},
                     "hello");
}

Hello decode_hello(std::string_view text) try {
  const Json json = parse_record(text, "hello");
  return {.name = get_name(json, "name"),
          .incarnation = get_field<Hex>(json, "incarnation").value,
          .born = get_field<Hex>(json, "born").value,
          .serial = get_field<std::uint64_t>(json, "serial"),
          .target = get_field<Hex>(json, "target").value,
          .ucx_version = get_field<std::string>(json, "ucx_version"),
          .rail = get_field<RailInfo>(json, "rail")};
} catch (const Error& error) {
  throw make_error(errc::bad_record, "a peer's greeting cannot be read: {}", error.what());
}

std::string encode(const SegmentInfo& segment) { return dump_record(segment, "segment"); }

SegmentInfo decode_segment(std::string_view text) try {
  return parse_record(text, "segment").get<SegmentInfo>();
} catch (const Error& error) {
  throw make_error(errc::bad_record, "a segment's record cannot be read: {}", error.what());
}

}  // namespace farpoint::detail
