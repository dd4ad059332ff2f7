#include <farpoint/farpoint.hpp>
#include <iostream>

int main() {
  farpoint::Node node({.name = "decode"});
  farpoint::Segment kv = node.allocate("kv", 1 << 20);  // Served with no further call.
  farpoint::Notification note = node.next_notification().wait();
  std::cout << note.sender << " wrote " << reinterpret_cast<char*>(kv.bytes().data()) << '\n';
}
