// An exposed file that is shortened, or whose disk is full.

#include <sys/mount.h>
#include <unistd.h>

#include <filesystem>

#include "faults/faults.hpp"

namespace farpoint::test {
namespace {

void expose_file(NodeProcess& owner, const std::string& path) {
  owner.run(
      [](ProcessState& state, const std::string& file) {
        state.segments["file"] = state.node->expose_file("file", file);
      },
      path);
}

void check_refused(const Error& error, errc code, const std::string& cause) {
  CHECK(error.code() == code);
  CHECK(mentions(error, cause));
}

void check_shortened_file(const Endpoint& ep, NodeProcess& owner) {
  const TempDir files;
  write_file(files / "file", std::string(2 * MiB, '\0'));
  expose_file(owner, files / "file");
  const RemoteSegment file = result(ep.open("file"));
  round_trip(ep, file, 2 * MiB, 1);

  std::filesystem::resize_file(files / "file", 104);
  // The first offset is in the last page that is left, which raises no signal.
  for (const std::size_t offset : {std::size_t{104}, 64 * KiB}) {
    for (const std::size_t size : {std::size_t{8}, std::size_t{300}, MiB}) {
      CAPTURE(offset, size);
      Bytes block(size);
      check_refused(failure(ep.get(block, file.at(offset))), errc::out_of_bounds, "shortened");
      check_refused(failure(ep.put(block, file.at(offset), {.notify = "landed"})),
                    errc::out_of_bounds, "shortened");
    }
    check_refused(failure(ep.fetch_add(file.at(offset), std::uint64_t{1})), errc::out_of_bounds,
                  "shortened");
  }
  CHECK(std::filesystem::file_size(files / "file") == 104);
  round_trip(ep, file, 104, 2);
  owner.run([](ProcessState& state) {
    ensure(!state.node->next_notification().done(), "nothing vouches for a put that failed");
  });

  std::filesystem::resize_file(files / "file", 2 * MiB);
  round_trip(ep, file, 2 * MiB, 3);
}

VARIANT_TEST("an access past the end of a shortened file fails, and its owner and link live",
             "[faults]", .feature = "failure", .except = self_row) {
  Pair pair(variant);
  check_shortened_file(pair.ep, pair.owner);
}

TEST_CASE("a shortened file does not harm an owner that encrypts", "[faults]") {
  const Job job(tcp_carried());
  NodeOptions options = job.options("user");
  options.encrypt = true;
  const Node node(options);
  NodeProcess owner(job.options("owner"));
  check_shortened_file(result(node.connect("owner")), owner);
}

VARIANT_TEST("a put into a hole of a file on a full disk fails, and its owner lives", "[faults]",
             .feature = "failure", .rows = "shm,tcp", .paths = "first") {
  const Job job(variant);
  const TempDir disk;
  NodeProcess owner(job.options("owner"), {.prefix = permitted({"unshare", "--mount"})});
  owner.run(
      [](ProcessState&, const std::string& folder) {
        ensure(mount("tmpfs", folder.c_str(), "tmpfs", 0, "size=64k") == 0, "the disk is mounted");
        write_file(folder + "/file", "");
        std::filesystem::resize_file(folder + "/file", MiB);
      },
      disk.path());
  expose_file(owner, disk / "file");
  const Node node(job.options("user"));
  const Endpoint ep = result(node.connect("owner"));
  const RemoteSegment file = result(ep.open("file"));

  // The long put may fill the disk from either of its ends.
  round_trip(ep, file, 4 * KiB, 2);
  check_refused(failure(ep.put(Bytes(MiB), file.at(0))), errc::resource_limit, "disk");
  check_refused(failure(ep.swap(file.at(MiB / 2), std::uint64_t{1})), errc::resource_limit, "disk");
  round_trip(ep, file, 4 * KiB, 1);
}

TEST_CASE("a file that shrinks during accesses kills nobody, and SIGBUS stays the program's",
          "[faults]") {
  Pair pair(tcp_carried());
  const TempDir files;
  write_file(files / "file", std::string(256 * KiB, '\0'));
  pair.owner.run([](ProcessState&) { std::signal(SIGBUS, _exit); });
  expose_file(pair.owner, files / "file");
  const RemoteSegment file = result(pair.ep.open("file"));
  std::map<std::error_code, std::size_t> outcomes;
  {
    const Background resizer(1, [&](std::size_t, const std::stop_token& stop) {
      for (std::size_t turn = 0; !stop.stop_requested(); ++turn) {
        std::filesystem::resize_file(files / "file", turn % 2 * 256 * KiB);
        std::this_thread::sleep_for(100us);
      }
    });
    Bytes block(128 * KiB);
    CHECK(eventually([&] {
      ++outcomes[outcome(pair.ep.put(block, file.at(0)))];
      ++outcomes[outcome(pair.ep.get(block, file.at(128 * KiB)))];
      ++outcomes[outcome(pair.ep.fetch_add(file.at(200 * KiB), std::uint64_t{1}))];
      return outcomes[ok] > 100 && outcomes[errc::out_of_bounds] > 100;
    }));
  }
  CHECK(pair.ep.status() == ok);
  CHECK(pair.owner.run([](ProcessState&) { return std::signal(SIGBUS, SIG_DFL) == _exit; }));
}

}  // namespace
}  // namespace farpoint::test
