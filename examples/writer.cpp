#include <farpoint/farpoint.hpp>

int main() {
  farpoint::Node node({.name = "prefill"});
  farpoint::Endpoint decode = node.connect("decode").wait();  // Either side may start first.
  farpoint::RemoteSegment kv = decode.open("kv").wait();
  decode.put(std::as_bytes(std::span("hello")), kv.at(0), {.notify = "done"}).wait();
}
