// usage: mapper NAME FILE...
// Publishes each file as a segment, until a reducer says that it is done.

#include <farpoint/farpoint.hpp>
#include <vector>

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const farpoint::Node node({.name = argv[1]});
  std::vector<farpoint::Segment> outputs;
  for (const std::filesystem::path file : std::span(argv + 2, argc - 2)) {
    outputs.push_back(
        node.expose_file(file.filename().string(), file, {.access = farpoint::Access::read_only}));
  }
  node.next_notification().wait();
}
