// perf's UCT tests must run and move the right bytes. Their speed is not checked here.

#include <set>

#include "base/format.hpp"
#include "tools/perf.hpp"

namespace farpoint::test {
namespace {

using RunNames = std::set<std::string>;

/// A test with a layout, named as in `put_bw/zcopy`. An atomic has its size in place of a layout.
struct UctCase {
  std::string test;
  std::string variant;

  std::string name() const { return test + '/' + variant; }
  bool atomic() const { return variant == "4" || variant == "8"; }
  /// What a transport must have for it, such as `put/zcopy`.
  std::string need() const {
    return (atomic() ? "atomic" : test.substr(0, test.find('_'))) + '/' + variant;
  }
  std::string flags() const {
    // 41 bytes fit every layout, except that rc's zero-copy gets start at 65.
    const char* const size = need() == "get/zcopy" ? "2001" : "41";
    return atomic() ? fmt::format("-t {} -s {}", test, variant)
                    : fmt::format("-t {} -D {} -s {}", test, variant, size);
  }
};

std::vector<UctCase> uct_cases() {
  std::vector<UctCase> cases;
  for (const char* test : {"am_lat", "am_bw", "put_lat", "put_bw", "get", "get_bw"}) {
    for (const char* layout : {"short", "shortiov", "bcopy", "zcopy"})
      cases.push_back({test, layout});
  }
  for (const char* test : {"add_lat", "add_mr", "fadd", "swap", "cswap"}) {
    for (const char* size : {"4", "8"}) cases.push_back({test, size});
  }
  return cases;
}

RunNames capabilities_of(const std::string& transport) {
  RunNames has{"am/short", "am/shortiov", "am/bcopy"};
  if (transport == "posix" || transport == "self") {
    has.insert({"put/short", "put/bcopy", "get/bcopy", "atomic/4", "atomic/8"});
    return has;
  }
  has.insert("am/zcopy");
  if (transport != "ud_verbs") has.insert("put/zcopy");
  if (transport == "rc_verbs")
    has.insert({"put/short", "put/bcopy", "get/bcopy", "get/zcopy", "atomic/8"});
  return has;
}

Output uct_perf(const Job& job, const std::string& flags, const Strings& variables = {}) {
  return run(Job::command(words_of("perf --json " + flags)),
             {.env = variables, .directory = job.files.path()});
}

/// Returns the names of the runs that have a result.
RunNames verified_runs(const Output& done) {
  RunNames names;
  for (const std::string& line : lines_of(done.out)) {
    const Json result = Json::parse(line);
    CAPTURE(line);
    CHECK(result["path"] == "uct");
    CHECK(result["verified"] == true);
    names.insert(result["name"]);
  }
  return names;
}

/// Writes the cases into the file `batch`, and returns the names of those that must run.
RunNames write_uct_batch(const Job& job, const std::string& transport,
                         const std::vector<UctCase>& cases) {
  const RunNames has = capabilities_of(transport);
  std::string batch;
  RunNames possible;
  for (const UctCase& each : cases) {
    batch += fmt::format("{} -x {} {}\n", each.name(), transport, each.flags());
    // A verbs device has no atomic swap.
    if (has.contains(each.need()) && !(transport == "rc_verbs" && each.test == "swap"))
      possible.insert(each.name());
  }
  write_file(job.files / "batch", batch);
  return possible;
}

void check_uct_cases(const std::string& transport, const std::string& flags,
                     const std::vector<UctCase>& cases = uct_cases()) {
  const Job job;
  const RunNames possible = write_uct_batch(job, transport, cases);
  const Output done = uct_perf(job, "-b batch " + flags);
  CAPTURE(transport, done.err);
  CHECK(done.status == 3);
  CHECK(verified_runs(done) == possible);
  for (const std::string& line : lines_of(done.out))
    CHECK(Json::parse(line)["transport"] == transport);
  // There is a line for each case that is left out, and one that counts them.
  CHECK(lines_of(done.err).size() == cases.size() - possible.size() + 1);
  for (const UctCase& each : cases) {
    if (!possible.contains(each.name())) CHECK_THAT(done.err, contains(each.name()));
  }
}

void check_ucx_perftest_agrees(const std::string& transport, const std::string& device) {
  std::vector<UctCase> cases = uct_cases();
  // UCX 1.13 has no get_bw. All versions accept shortiov for a put or get, and then fail to send.
  std::erase_if(cases, [](const UctCase& each) {
    return each.test == "get_bw" || (each.variant == "shortiov" && !each.test.starts_with("am"));
  });
  const Job job;
  const RunNames possible = write_uct_batch(job, transport, cases);
  const Output done =
      run(words_of(ucx_perftest() + " -l -b batch -n 2 -w 1 -f -v -d " + device),
          {.env = {"UCX_UD_VERBS_ETH_DGID_CHECK=n"}, .directory = job.files.path()});
  RunNames theirs;
  for (const UctCase& each : cases) {
    if (done.out.find('\n' + each.name() + ',') != std::string::npos) theirs.insert(each.name());
  }
  CAPTURE(transport, done.out);
  CHECK(theirs == possible);
}

TEST_CASE("perf runs each UCT test in each layout that the transport has", "[perf][short]") {
  check_uct_cases("posix", "--pair -n 10 -w 1");
  check_uct_cases("tcp", "--pair -n 10 -w 1");
  // These are enough iterations to fill am_bw's window, and to wrap put_lat's counting byte.
  check_uct_cases("self", "-l -n 3000 -w 0");
}

TEST_CASE("ucx_perftest can run the same UCT tests and layouts as perf", "[perf]") {
  check_ucx_perftest_agrees("posix", "memory");
  check_ucx_perftest_agrees("tcp", "lo");
}

TEST_CASE("perf runs each UCT test in each layout that rc and ud have", "[.guest]") {
  // Opening a device is slow in the guest, so by default only one case is there to be refused.
  const bool whole = !environment("FARPOINT_TEST_WHOLE_GUEST").empty();
  for (const char* transport : {"rc_verbs", "ud_verbs"}) {
    std::vector<UctCase> cases = uct_cases();
    std::erase_if(cases, [&](const UctCase& each) {
      return !whole && !capabilities_of(transport).contains(each.need()) && each.name() != "swap/8";
    });
    check_uct_cases(transport, "--pair -d rxe0:1 -n 4 -w 0", cases);
    if (whole) check_ucx_perftest_agrees(transport, "rxe0:1");
  }
}

TEST_CASE("perf's UCT tests take ucx_perftest's options", "[perf]") {
  const Job job;
  const std::string batch =
      "a -x posix -t am_bw -W 1 -A thread_mutex\n"
      "b -x posix -t am_bw -D bcopy -s 8k -n 1000\n"
      "c -x posix -t am_lat -D shortiov -s 3,0,20 -i 64 -H 0\n"
      "d -x posix -t put_lat -s 1 -o -B\n"
      "e -x posix -t fadd -O 8 -o\n"
      "f -x tcp -t am_bw -D zcopy -s 20k,1,30k -i 32k -H 24 -O 4 -W 6\n"
      "g -x tcp -t put_lat -D zcopy -s 5,300k,0 -i 1M -A signal\n"
      "h -x tcp -t put_bw -D zcopy -s 1M -O 3\n";
  write_file(job.files / "batch", batch);
  const Output done = uct_perf(job, "--pair -b batch -n 20 -w 1");
  CHECK(done.err == "");
  CHECK(verified_runs(done).size() == lines_of(batch).size());
}

TEST_CASE("perf says why a UCT test cannot run", "[perf]") {
  const std::vector<std::pair<std::string, std::string>> refusals{
      {"-x pigeon -t am_lat", "no transport \"pigeon\" on this host; -x takes "},
      {"-x tcp -d absent0 -t am_lat", "no device \"absent0\" on this host; -d takes "},
      {"-x self -t am_lat", "give -l"},
      {"-x tcp -t put_lat", "tcp has no -D short for it; try -D zcopy"},
      {"-x tcp -t fadd", "tcp has no such atomic of 8 bytes"},
      {"-x posix -t am_bw -s 4k", "with -D short, and -s is 4096; try -D bcopy"},
      {"-x tcp -t put_bw -D zcopy -s 8:100", "pieces with -D zcopy, and -s has 100"},
      {"-x posix -t am_bw -s 32 -H 16", "a header of 8 bytes with -D short"},
      {"-x posix -t am_bw -s 4", "as a part of -s, which is 4"},
      {"-x tcp -t am_bw -D zcopy -s 4,60", "as a part of -s, which starts with 4"},
      {"-x tcp -t am_bw -D zcopy -s 60k -H 50k", "a header of at most"},
      {"-x tcp -t put_bw -D zcopy -o", "leave -o out"},
      {"-x posix -t put_bw -m host,rocm", "posix cannot use rocm memory"}};
  const Job job;
  std::string batch;
  for (const auto& [flags, why] : refusals) batch += "refused " + flags + '\n';
  write_file(job.files / "batch", batch + "last -x posix -t put_bw\n");
  const Output done = uct_perf(job, "--pair -b batch -n 10 -w 1");
  const Strings lines = lines_of(done.err);
  REQUIRE(lines.size() > refusals.size());
  for (std::size_t i = 0; i < refusals.size(); ++i)
    CHECK_THAT(lines[i], contains(refusals[i].second));
  CHECK(verified_runs(done) == RunNames{"last"});
}

TEST_CASE("perf's UCT tests refuse a peer whose segments differ", "[perf]") {
  const auto [flags, setting] = GENERATE(table<std::string, std::string>(
      {{" -x tcp -d lo", "UCX_TCP_TX_SEG_SIZE=32K"}, {" -x posix", "UCX_MM_FIFO_SIZE=1024"}}));
  const Job job;
  PerfServer server(job);
  const Output done = uct_perf(job, "127.0.0.1 -t am_bw -p " + server.port + flags, {setting});
  CHECK(done.status == 1);
  CHECK_THAT(done.err, contains(setting));
  CHECK(server.process.wait() == 1);
}

TEST_CASE("perf's UCT tests find a wrong bit", "[perf]") {
  const std::string test = GENERATE("put_bw", "put_lat", "am_bw");
  const Output done =
      uct_perf(Job(), "--pair -x tcp -D zcopy -s 60k -n 3 -w 0 -t " + test, faulty_socket("flip"));
  CAPTURE(test);
  CHECK(done.status == 1);
  CHECK_THAT(done.err, contains("wrong data"));
}

TEST_CASE("a UCT test ends with a message when its peer dies or stops", "[perf]") {
  enum Fault { server_dies, client_dies, server_stops };
  const auto [flags, fault] =
      GENERATE(table<std::string, Fault>({{"-x posix -t am_bw", server_dies},
                                          {"-x posix -t put_lat -o", client_dies},
                                          {"-x tcp -d lo -t put_bw -D zcopy -s 1M", server_dies},
                                          {"-x tcp -d lo -t am_lat", server_stops}}));
  const Job job;
  PerfServer server(job);
  Process client(Job::command(words_of(fmt::format("perf 127.0.0.1 -p {} -n 100000000000 {} {}",
                                                   server.port, flags, "--timeout 3s"))),
                 job.options());
  server.process.wait_for_line(", 1 x ");
  // This one comes with puts outstanding. The others may also come during the set-up.
  if (flags.ends_with("1M")) client.wait_for_line("[running]");
  fault == server_stops ? server.process.stop()
                        : (fault == server_dies ? server.process : client).kill();
  Process& survivor = fault == client_dies ? server.process : client;
  CAPTURE(flags);
  CHECK(survivor.wait() == 1);
  CHECK_THAT(survivor.err(), contains("peer"));
}

TEST_CASE("perf verifies a simulated GPU's memory in its UCT tests", "[perf]") {
  const Job job;
  write_file(job.files / "batch",
             "put -x cuda_copy -t put_bw -m host,cuda\nget -x cuda_copy -t get -m cuda,host\n");
  const Output done = uct_perf(job, "-l -b batch -D zcopy -s 70k -n 3 -w 1", simulated_gpus());
  if (done.err.find("no transport") != std::string::npos) not_applicable("this UCX has no CUDA");
  CHECK(done.err == "");
  CHECK(verified_runs(done) == RunNames{"put", "get"});
}

}  // namespace
}  // namespace farpoint::test
