#include <algorithm>
#include <memory>

#include "buffer_ring.hpp"
#include "commands.hpp"
#include "files.hpp"
#include "progress.hpp"
#include "target.hpp"

namespace farpoint::tools {
namespace {

struct GetArguments {
  VisitOptions visit;
  SegmentName name;
  std::string file;
  std::uint64_t offset = 0;
  std::optional<std::uint64_t> size;
};

void get(const GetArguments& arguments) {
  OutputFile output(arguments.file);
  const Target target(arguments.visit, arguments.name);
  target.require_inside(arguments.offset, arguments.size.value_or(0));
  const std::uint64_t size = arguments.size.value_or(target.segment.size() - arguments.offset);

  BufferRing ring(target.node);
  const auto buffer = [&](std::uint64_t chunk) {
    return ring.acquire(chunk).first(
        std::min<std::uint64_t>(BufferRing::slot_size, size - chunk * BufferRing::slot_size));
  };
  const std::uint64_t chunks = (size + BufferRing::slot_size - 1) / BufferRing::slot_size;
  Progress progress(size);
  for (std::uint64_t posted = 0, written = 0; written < chunks; ++written) {
    for (; posted < std::min(chunks, written + BufferRing::slots); ++posted) {
      const RemoteAddress from =
          target.segment.at(arguments.offset + posted * BufferRing::slot_size);
      ring.track(posted, target.endpoint.get(buffer(posted), from));
    }
    const std::span<std::byte> part = buffer(written);
    output.write(part);
    progress.update(written * BufferRing::slot_size + part.size());
  }
  output.commit();
  progress.finish(size);
}

}  // namespace

Command get_command() {
  const auto arguments = std::make_shared<GetArguments>();
  Command command{
      .name = "get",
      .summary = "Read a segment into a file",
      .example = "farpoint get decode/kv page.bin --offset 1MiB --size 4k",
      .options = {{"NODE/SEGMENT", "", "What to read; NODE may be HOST:PORT",
                   into(arguments->name, SegmentName::parse)},
                  {"FILE", "", "Where to write it; - is stdout", into(arguments->file)},
                  {"--offset", "N", "Where to start in the segment (default: 0)",
                   into(arguments->offset, parse_size)},
                  {"--size", "SIZE", "How much to read (default: up to the end)",
                   into(arguments->size, parse_size)}},
      .run = [arguments] { get(*arguments); },
  };
  add_visit_options(command, arguments->visit);
  return command;
}

}  // namespace farpoint::tools
