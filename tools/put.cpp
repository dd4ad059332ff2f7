#include <memory>

#include "buffer_ring.hpp"
#include "commands.hpp"
#include "files.hpp"
#include "progress.hpp"
#include "target.hpp"

namespace farpoint::tools {
namespace {

struct PutArguments {
  VisitOptions visit;
  std::string file;
  SegmentName name;
  std::uint64_t offset = 0;
};

std::span<std::byte> read_part(InputFile& input, std::span<std::byte> buffer,
                               const Target& target) {
  try {
    return input.read(buffer);
  } catch (const Error& error) {
    throw make_error(error.code(), "{}; {} may hold a part of it", error.what(), target.title);
  }
}

void put(const PutArguments& arguments) {
  InputFile input(arguments.file);
  const Target target(arguments.visit, arguments.name);
  if (target.segment.access() == Access::read_only) {
    throw make_error(errc::read_only, "{} is read-only; its owner must expose it for writing",
                     target.title);
  }
  target.require_inside(arguments.offset, input.size().value_or(0));

  const std::uint64_t room = target.segment.size() - arguments.offset;
  BufferRing ring(target.node);
  Progress progress(input.size());
  std::uint64_t done = 0;
  bool fits = true;
  for (std::uint64_t chunk = 0; fits; ++chunk) {
    const std::span<std::byte> read = read_part(input, ring.acquire(chunk), target);
    if (read.empty()) break;
    fits = read.size() <= room - done;
    const std::span<std::byte> part = fits ? read : read.first(room - done);
    ring.track(chunk, target.endpoint.put(part, target.segment.at(arguments.offset + done)));
    done += part.size();
    progress.update(done);
  }
  target.endpoint.close().wait();
  if (!fits) {
    throw make_error(errc::out_of_bounds,
                     "{} runs out of bounds: only its first {} bytes fit in {} at offset {}, and "
                     "those were written",
                     quote(arguments.file), done, target.title, arguments.offset);
  }
  progress.finish(done);
}

}  // namespace

Command put_command() {
  const auto arguments = std::make_shared<PutArguments>();
  Command command{
      .name = "put",
      .summary = "Write a file into a segment",
      .example =
          "farpoint put weights.bin decode/kv --offset 4k\n"
          "  FARPOINT_TOKEN=secret farpoint put weights.bin 10.0.0.2:7400/kv --rendezvous none",
      .options = {{"FILE", "", "What to read; - is stdin", into(arguments->file)},
                  {"NODE/SEGMENT", "", "Where to write it; NODE may be HOST:PORT",
                   into(arguments->name, SegmentName::parse)},
                  {"--offset", "N", "Where to start in the segment (default: 0)",
                   into(arguments->offset, parse_size)}},
      .run = [arguments] { put(*arguments); },
  };
  add_visit_options(command, arguments->visit);
  return command;
}

}  // namespace farpoint::tools
