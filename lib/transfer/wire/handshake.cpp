#include "transfer/wire/handshake.hpp"

#include "base/format.hpp"
#include "transfer/wire/descriptor_json.hpp"

namespace farpoint::detail {

std::string encode(const Hello& hello) {
  return RecordWriter()
      .text("name", hello.name)
      .wide("incarnation", hello.incarnation)
      .wide("born", hello.born)
      .number("serial", hello.serial)
      .wide("target", hello.target)
      .text("ucx_version", hello.ucx_version)
      .object("rail", write_rail(hello.rail))
      .seal("hello");
}

Hello decode_hello(std::string_view text) try {
  const RecordReader fields(text, "hello");
  return {.name = read_name(fields, "name"),
          .incarnation = fields.wide("incarnation"),
          .born = fields.wide("born"),
          .serial = fields.number("serial"),
          .target = fields.wide("target"),
          .ucx_version = fields.text("ucx_version"),
          .rail = read_rail(fields.object("rail"))};
} catch (const Error& error) {
  throw make_error(errc::bad_record, "a peer's greeting cannot be read: {}", error.what());
}

std::string encode(const SegmentInfo& segment) { return write_segment(segment).seal("segment"); }

SegmentInfo decode_segment(std::string_view text) try {
  return read_segment(RecordReader(text, "segment"));
} catch (const Error& error) {
  throw make_error(errc::bad_record, "a segment's record cannot be read: {}", error.what());
}

}  // namespace farpoint::detail
