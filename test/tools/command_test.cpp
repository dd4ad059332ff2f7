// expose, put, get and ls.

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>
#include <sstream>

#include "base/text.hpp"
#include "farpoint/rendezvous/store.hpp"
#include "support/network.hpp"
#include "tools/job.hpp"

namespace farpoint::test {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t mib = std::size_t{1} << 20U;

std::string noise(std::size_t size) {
  // A prime period, so that a misplaced part differs.
  std::string period(65521, '\0');
  std::minstd_rand random(size + 1);
  for (char& c : period) c = static_cast<char>(random() >> 8U);
  std::string bytes;
  while (bytes.size() < size) bytes += period;
  return bytes.substr(0, size);
}

/// In parentheses, Catch2 does not print megabytes when two strings differ.
#define REQUIRE_SAME(left, right) REQUIRE(((left) == (right)))

std::ptrdiff_t count_files(const TempDir& folder) {
  return std::distance(fs::directory_iterator(folder.path()), fs::directory_iterator());
}

/// The command, with a pipe to this process as /dev/fd/3.
class Piped {
 public:
  enum End { reads, writes };

  Piped(const Job& job, End its_end, const Strings& arguments) : its_end_(its_end) {
    std::array<int, 2> ends{};
    REQUIRE(pipe2(ends.data(), O_CLOEXEC) == 0);
    const Fd its(ends[its_end]);
    ours_ = Fd(ends[1 - its_end]);
    ProcessOptions options = job.options();
    options.descriptors = {its.get()};
    process.emplace(Job::command(arguments), options);
  }

  /// Writes or reads `size` bytes, and returns how many passed before the pipe was closed.
  std::size_t pump(std::size_t size) const {
    std::string buffer(mib, 'x');
    std::size_t done = 0;
    while (done < size) {
      const std::size_t part = std::min(buffer.size(), size - done);
      const ssize_t count = its_end_ == reads ? write(ours_.get(), buffer.data(), part)
                                              : read(ours_.get(), buffer.data(), part);
      if (count <= 0) break;
      done += static_cast<std::size_t>(count);
    }
    return done;
  }

  std::size_t peak_memory() const {
    const std::string status = read_file("/proc/" + std::to_string(process->pid()) + "/status");
    return std::stoull(status.substr(status.find("VmHWM:") + 6)) * 1024;
  }

  int finish() {
    ours_ = Fd();
    return process->wait();
  }

  std::optional<Process> process;

 private:
  End its_end_;
  Fd ours_;
};

TEST_CASE("a file goes into a segment and comes back, on every path", "[command]") {
  const auto route =
      GENERATE(Strings{}, Strings{"--transports", "shm", "--path", "carried"},
               Strings{"--transports", "tcp"}, Strings{"--transports", "tcp", "--path", "direct"});
  const auto on_route = [&](Strings arguments) {
    arguments.insert(arguments.end(), route.begin(), route.end());
    return arguments;
  };
  const Job job;
  // Longer than the command's ring of buffers, and no multiple of one.
  const std::string bytes = noise(9 * mib + 13);
  write_file(job.files / "in", bytes);
  const auto owner = job.expose(on_route({"decode/kv", "--size", "10MiB"}));

  REQUIRE(job.ok(on_route({"put", "in", "decode/kv", "--offset", "4k"})) == "");
  REQUIRE(job.ok(on_route({"get", "decode/kv", "all"})) == "");
  REQUIRE_SAME(read_file(job.files / "all"),
               std::string(4096, '\0') + bytes + std::string(mib - 4096 - 13, '\0'));
  REQUIRE(job.ok(on_route({"get", "decode/kv", "-", "--offset", "4099", "--size", "5"})) ==
          bytes.substr(3, 5));

  owner->signal(SIGTERM);
  REQUIRE(owner->wait() == 0);
  REQUIRE(owner->out() == "ready decode/kv (10 MiB)\n");
  REQUIRE(owner->err() == "");
}

TEST_CASE("put changes an exposed file, and empty files move too", "[command]") {
  const Job job;
  write_file(job.files / "served", "0123456789");
  write_file(job.files / "empty", "");
  const auto owner = job.expose({"a/file", "--file", "served"});
  job.ok({"put", "-", "a/file", "--offset", "7"}, "abc");
  job.ok({"put", "empty", "a/file", "--offset", "10"});
  REQUIRE(read_file(job.files / "served") == "0123456abc");

  const auto nothing = job.expose({"b/empty", "--file", "empty"});
  write_file(job.files / "out", "old");
  job.ok({"get", "b/empty", "out"});
  REQUIRE(fs::file_size(job.files / "out") == 0);
}

TEST_CASE("put may start before the owner", "[command]") {
  const Job job;
  write_file(job.files / "in", "early");
  Process put(Job::command({"put", "in", "late/kv"}), job.options());
  REQUIRE(has_made_its_node(put));
  const auto owner = job.expose({"late/kv", "--size", "5"});
  REQUIRE(put.wait() == 0);
  REQUIRE(job.ok({"get", "late/kv", "-"}) == "early");
}

TEST_CASE("put fails, and names the cause, if its file changes or cannot be read", "[command]") {
  const Job job;
  const std::string in = job.files / "in";
  const std::string bytes = noise(2 * mib);
  write_file(in, bytes);
  fs::last_write_time(in, fs::file_time_type::clock::now() - std::chrono::hours(1));
  // It has opened the file by now, and reads on once the owner is there.
  Process put(Job::command({"put", "in", "a/b"}), job.options());
  REQUIRE(has_made_its_node(put));
  const std::string change = GENERATE("shrank", "grew", "was modified", "is renamed over");
  CAPTURE(change);
  if (change == "shrank") fs::resize_file(in, mib + 1);
  if (change == "grew") fs::resize_file(in, 3 * mib);
  if (change == "was modified") write_file(in, std::string(2 * mib, 'x'));
  if (change == "is renamed over") {
    write_file(job.files / "new", "other");
    fs::rename(job.files / "new", in);
  }
  const auto owner = job.expose({"a/b", "--size", "3MiB"});
  if (change == "is renamed over") {
    REQUIRE(put.wait() == 0);
    REQUIRE_SAME(job.ok({"get", "a/b", "-", "--size", "2MiB"}), bytes);
    job.fails(1, "Input/output error", {"put", "/proc/self/mem", "a/b"});
    return;
  }
  REQUIRE(put.wait() == 1);
  REQUIRE_THAT(put.err(), contains("\"in\": it " + change) && contains("a/b may hold a part"));
  REQUIRE_SAME(job.ok({"get", "a/b", "-", "--offset", "2MiB"}), std::string(mib, '\0'));
}

TEST_CASE("get fails when its pipe is closed", "[command]") {
  const Job job;
  const auto owner = job.expose({"a/b", "--size", "2MiB"});
  Piped get(job, Piped::writes, {"get", "a/b", "/dev/fd/3"});
  REQUIRE(get.pump(10) == 10);
  REQUIRE(get.finish() == 1);
  REQUIRE_THAT(get.process->err(), contains("Broken pipe"));
}

TEST_CASE("put and get stream in bounded memory", "[command]") {
  const Job job;
  constexpr std::size_t size = 160 * mib;
  constexpr std::size_t margin = 16 * mib;
  const auto owner = job.expose({"a/b", "--size", std::to_string(size), "--transports", "tcp"});
  for (const Piped::End end : {Piped::reads, Piped::writes}) {
    Piped command(job, end,
                  end == Piped::reads ? Strings{"put", "/dev/fd/3", "a/b"}
                                      : Strings{"get", "a/b", "/dev/fd/3"});
    REQUIRE(command.pump(margin) == margin);
    const std::size_t early = command.peak_memory();
    REQUIRE(command.pump(size - 2 * margin) == size - 2 * margin);
    CHECK(command.peak_memory() < early + size / 2);
    REQUIRE(command.pump(margin) == margin);
    REQUIRE(command.finish() == 0);
  }
}

TEST_CASE("a refused put changes no byte", "[command]") {
  const Job job;
  write_file(job.files / "in", "12345");
  write_file(job.files / "served", "constant");
  const auto small = job.expose({"a/small", "--size", "8"});
  const auto constant = job.expose({"b/constant", "--file", "served", "--read-only"});
  job.fails(1, "at most 4 fit", {"put", "in", "a/small", "--offset", "4"});
  job.fails(1, "out of bounds", {"put", "in", "a/small", "--offset", "18446744073709551615"});
  job.fails(1, "b/constant is read-only", {"put", "in", "b/constant"});
  REQUIRE(job.ok({"get", "a/small", "-"}) == std::string(8, '\0'));
  REQUIRE(job.ok({"get", "b/constant", "-"}) == "constant");

  // A pipe's length cannot be known beforehand.
  const Output piped = run(Job::shell("printf 123456789 | \"$0\" put - a/small"), job.options());
  REQUIRE(piped.status == 1);
  REQUIRE_THAT(piped.err, contains("only its first 8 bytes fit"));
  REQUIRE(job.ok({"get", "a/small", "-"}) == "12345678");
}

TEST_CASE("a failed get leaves no partial file, and keeps the old one", "[command]") {
  const Job job;
  write_file(job.files / "old", "precious");
  const auto owner = job.expose({"a/b", "--size", "64MiB"});
  job.fails(1, "out of bounds", {"get", "a/b", "new", "--size", "65MiB"});
  job.fails(1, "No space left", {"get", "a/b", "/dev/full"});

  // The limit, in blocks of 512 bytes, leaves room for UCX's own files.
  const Output limited = run(Job::shell("ulimit -f 65536; \"$0\" get a/b old"), job.options());
  REQUIRE(limited.status == 1);
  REQUIRE_THAT(limited.err, contains("cannot write \"old\""));

  Process waiting(Job::command({"get", "absent/b", "old"}), job.options());
  REQUIRE(has_made_its_node(waiting));
  waiting.signal(SIGINT);
  REQUIRE(waiting.wait() == 128 + SIGINT);

  REQUIRE(read_file(job.files / "old") == "precious");
  REQUIRE(count_files(job.files) == 1);
}

TEST_CASE("get replaces a file through a symbolic link, and keeps its permissions", "[command]") {
  const Job job;
  const auto owner = job.expose({"a/b", "--size", "3"});
  write_file(job.files / "secret", "old");
  fs::permissions(job.files / "secret", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("secret", job.files / "link");
  job.ok({"get", "a/b", "link"});
  REQUIRE(fs::is_symlink(job.files / "link"));
  REQUIRE(read_file(job.files / "secret") == std::string(3, '\0'));
  REQUIRE(fs::status(job.files / "secret").permissions() ==
          (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("get fails, and names the owner, when the owner dies midway", "[command]") {
  const std::string transport = GENERATE("shm", "tcp");
  const Job job;
  const auto owner = job.expose({"decode/kv", "--size", "64MiB", "--transports", transport});
  Piped get(job, Piped::writes, {"get", "decode/kv", "/dev/fd/3"});
  REQUIRE(get.pump(mib) == mib);
  owner->kill();
  REQUIRE(get.pump(63 * mib) < 63 * mib);
  REQUIRE(get.finish() == 1);
  REQUIRE_THAT(get.process->err(), contains("decode"));
}

TEST_CASE("put and get draw a bar on a terminal", "[command]") {
  const Job job;
  const auto owner = job.expose({"a/b", "--size", "2MiB"});
  const Fd screen = checked_fd(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC), "posix_openpt");
  REQUIRE(unlockpt(screen.get()) == 0);
  const Fd terminal = checked_fd(open(ptsname(screen.get()), O_RDWR | O_NOCTTY), "the terminal");
  ProcessOptions options = job.options();
  options.descriptors = {terminal.get()};
  for (const std::string arguments : {"get a/b file", "put file a/b"}) {
    REQUIRE(run(Job::shell("\"$0\" " + arguments + " 2>&3"), options).status == 0);
    std::string shown;
    for (char c = 0; c != '\n' && read(screen.get(), &c, 1) == 1;) shown += c;
    REQUIRE_THAT(shown, contains("100%      2 MiB"));
    REQUIRE_THAT(shown, contains("####]"));
  }
}

TEST_CASE("a failure names its cause", "[command]") {
  const Job job;
  const auto owner = job.expose({"a/b", "--size", "8"});
  job.fails(1, "\"nobody\"", {"get", "nobody/b", "out", "--timeout", "200ms"});
  job.fails(1, job.store.url(), {"put", "-", "nobody/b", "--timeout", "200ms"});
  job.fails(1, "taken by process " + std::to_string(owner->pid()),
            {"expose", "a/c", "--size", "8"});
  job.fails(1, "\"absent\"", {"put", "absent", "a/b"});
  job.fails(1, "\"absent\"", {"expose", "c/d", "--file", "absent"});
  job.fails(1, "Is a directory", {"put", ".", "a/b"});
  job.fails(1, "cannot write \"absent/out\"", {"get", "a/b", "absent/out"});
  REQUIRE(count_files(job.files) == 0);
}

TEST_CASE("a wrong call has status 2 and says what is wrong", "[command]") {
  const Job job;
  job.fails(2, "name a command", {});
  job.fails(2, "\"pot\" is not a command", {"pot"});
  job.fails(2, "NODE/SEGMENT is required", {"put", "file"});
  job.fails(2, "write it like decode/kv", {"put", "file", "kv"});
  job.fails(2, "--colour", {"ls", "--colour"});
  job.fails(2, "either --size or --file", {"expose", "a/b"});
  job.fails(2, "either --size or --file", {"expose", "a/b", "--size", "1", "--file", "f"});
  job.fails(2, "--size: \"big\" is not a size", {"expose", "a/b", "--size", "big"});
  job.fails(2, "--offset: \"-1\"", {"get", "a/b", "out", "--offset=-1"});
  job.fails(2, "--timeout: \"soon\" is not a time", {"ls", "--timeout", "soon"});
  job.fails(2, "--wait: \"1.5\"", {"ls", "--wait", "1.5"});
  job.fails(2, "\"scenic\"", {"get", "a/b", "out", "--path", "scenic"});
  job.fails(2, "\"pigeon\"", {"get", "a/b", "out", "--transports", "pigeon"});
  job.fails(2, "unknown scheme \"ectd\"", {"ls", "--rendezvous", "ectd://host/job"});
  job.fails(2, "UTF-8", {"get", "a/\xff", "out"});
}

TEST_CASE("every command has help with an example, and a version", "[command]") {
  const Job job;
  const std::string overview = job.ok({"--help"});
  for (const std::string name :
       {"expose", "put", "get", "ls", "stat", "serve", "info", "topo", "check", "perf"}) {
    CHECK_THAT(overview, contains("\n  " + name + " "));
    CHECK_THAT(
        job.ok({name, "--help"}),
        contains("Example:\n") && contains(" farpoint " + name + (name == "info" ? "\n" : " ")));
    CHECK(job.ok({name, "--version"}).starts_with("farpoint "));
  }
}

TEST_CASE("ls shows live nodes and their segments, with names escaped", "[command]") {
  const Job job;
  REQUIRE_THAT(job.farpoint({"ls"}).err, contains("no nodes in " + job.store.url()));
  REQUIRE_THAT(job.ok({"ls", "--json"}), contains(R"("nodes":[])"));

  const auto plain = job.expose({"decode/kv/0", "--size", "4k", "--read-only"});
  const auto odd = job.expose({"\x1b[2J\n/\"é", "--size", "1"});
  const std::string table = job.ok({"ls", "--wait", "2"});
  CAPTURE(table);
  REQUIRE(std::ranges::count(table, '\n') == 3);
  for (const std::string& cell : Strings{"decode", std::to_string(plain->pid()), "kv/0", "4 KiB",
                                         "read-only", R"(\x1b[2J\n)"}) {
    CHECK_THAT(table, contains(cell + "  "));
  }
  const std::string json = job.ok({"ls", "--json"});
  CHECK_THAT(json, contains(R"({"name":"kv/0","size":4096,"read_only":true,)"));
  CHECK_THAT(json, contains(R"({"name":"\u001b[2J\n","incarnation":")"));
  CHECK_THAT(json, contains(R"({"name":"\"\u00e9","size":1,)"));

  odd->kill();
  const Output late = job.farpoint({"ls", "--wait", "2", "--timeout", "200ms"});
  REQUIRE(late.status == 1);
  REQUIRE_THAT(late.err, contains("only 1 of 2 nodes"));
  REQUIRE_THAT(late.out, contains("decode"));

  const ScopedEnv timeout("FARPOINT_TIMEOUT", "150ms");
  REQUIRE_THAT(job.farpoint({"ls", "--wait", "2"}).err, contains("after 150 ms"));
}

TEST_CASE("ls shows the addresses that a node advertises, and never its key", "[command]") {
  const Job job;
  const std::string port = std::to_string(free_port());
  const auto owner = job.expose({"a/b", "--size", "1", "--listen", "127.0.0.1:" + port,
                                 "--advertise", "localhost,[::1]:" + port});
  const std::string table = job.ok({"ls"});
  const std::string json = job.ok({"ls", "--json"});
  CHECK_THAT(table, contains("  localhost:" + port + ",[::1]:" + port + "\n"));
  CHECK(nlohmann::json::parse(json)["nodes"][0]["addresses"] ==
        Strings{"localhost:" + port, "[::1]:" + port});
  const std::string record = open_store(job.store.url())->get("nodes/1:a").value().value;
  const std::string key = nlohmann::json::parse(record).at("key");
  REQUIRE(key.size() > 16);
  CHECK_THAT(table + json, !contains(key));
}

TEST_CASE("ls lists the records of format 1", "[command]") {
  const Job job;
  const auto store = open_store(job.store.url());
  const Store::Lease lease = store->grant(std::chrono::minutes(10));
  std::istringstream lines(read_file(source_path("test/formats/1/records.txt")));
  for (std::string key, record; lines >> key >> std::ws && std::getline(lines, record);) {
    if (key.ends_with(":decode") || key.starts_with("segments/"))
      REQUIRE(store->put_if_absent(key, record, lease));
  }
  // The record holds a made-up address, which `ls` must not be able to try.
  const Netns isolated;
  Strings command = isolated.prefix();
  std::ranges::copy(Job::command({"ls", "--rendezvous", job.store.url()}),
                    std::back_inserter(command));
  const Output listed = run(command);
  CHECK(listed.err == "");
  CHECK_THAT(listed.out, contains("decode  fedcba9876543210") && contains("read-only  -\n"));
}

}  // namespace
}  // namespace farpoint::test
