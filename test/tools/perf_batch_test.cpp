// Many runs in one call of perf: batch files, runs that are left out, the report and `--compare`.

#include "base/format.hpp"
#include "base/text.hpp"
#include "tools/perf.hpp"

namespace farpoint::test {
namespace {

Output run_perf(const Job& job, const std::string& arguments) {
  return run(Job::command(words_of("perf -n 10 -w 1 " + arguments)), job.options());
}

TEST_CASE("perf names the lines that it cannot run, and runs the others", "[perf]") {
  const Job job;
  // These fail before the run, as each side sets it up, and after the two have connected.
  write_file(job.files / "batch",
             "kernel -t ucp_put_bw -L warp\nfirst -t tag_lat\nodd -t ucp_add -s 3\n"
             "huge -t tag_bw -s 10T\nrocm -t tag_bw -m rocm\nidle -t ucp_put_bw -o\n"
             "hushed -t ucp_get -o -q\nsecond -t put\nlast -t put -D iov\n");
  std::optional<PerfServer> server;
  const std::string way = GENERATE("--pair", "127.0.0.1 -p ", "--peer gauge");
  if (way != "--pair") server.emplace(job, way[0] == '1' ? "--listen 127.0.0.1" : "--name gauge");
  const Output done = run_perf(job, "--json --transports tcp --report page -b batch " + way +
                                        (way[0] == '1' ? server->port : ""));
  CAPTURE(way, done.err);
  CHECK(done.status == 3);
  const Strings ran = lines_of(done.out);
  REQUIRE(ran.size() == 2);
  CHECK(Json::parse(ran[0])["name"] == "first");
  CHECK(Json::parse(ran[1])["name"] == "second");
  const Strings errors = lines_of(done.err);
  REQUIRE(errors.size() == 7);
  const std::vector<std::pair<std::string, std::string>> expected{
      {"kernel", "GPU kernels"}, {"odd", "4 or 8 bytes"}, {"huge", "of memory"},
      {"rocm", "rocm"},          {"idle", "responder"},   {"last", "does not take -D"}};
  for (std::size_t i = 0; const auto& [name, why] : expected)
    CHECK_THAT(errors[i++], contains(": " + name + " was not run: ") && contains(why));
  CHECK_THAT(errors.back(), contains("7 of 9 runs"));
  CHECK_THAT(read_file(job.files / "page"), contains("2 measured, 7 not") && contains("hushed"));
  if (server) CHECK(server->process.wait() == 3);
}

TEST_CASE("perf leaves out a run that only the server cannot do", "[perf]") {
  const Job job;
  PerfServer other(job, "--listen 127.0.0.1 --devices absent0");
  const Output refused = run_perf(job, "127.0.0.1 -t tag_lat --sweep 8:16 -p " + other.port);
  CHECK(refused.status == 3);
  CHECK_THAT(refused.err,
             contains("16 was not run: the peer cannot run it") && contains("absent0"));
  CHECK(other.process.wait() == 3);
}

TEST_CASE("perf keeps the report of the runs before a failure", "[perf]") {
  const Job job;
  write_file(job.files / "batch", "short -t tag_lat -n 5\nlong -t tag_bw -n 100000000000\n");
  PerfServer server(job);
  Process client(
      Job::command(words_of("perf 127.0.0.1 -w 1 -b batch --report page -p " + server.port)),
      job.options());
  server.process.wait_for_line("tag_bw");
  server.process.kill();
  CHECK(client.wait() == 1);
  CHECK_THAT(client.err(), contains("long: "));
  CHECK_THAT(read_file(job.files / "page"), contains("1 measured, 1 not") && contains("it failed"));
}

TEST_CASE("perf names what is wrong with a batch file's encoding", "[perf]") {
  const Job job;
  write_file(job.files / "batch", "a -t put\r# a comment\rb -t get\r");
  job.fails(2, "CR alone", words_of("perf -l -b batch"));
  write_file(job.files / "batch", std::string("\xff\xfe"
                                              "a\0\n\0",
                                              6));
  job.fails(2, "UTF-16", words_of("perf -l -b batch"));
}

TEST_CASE("perf sweeps sizes into a self-contained HTML page, with names escaped", "[perf]") {
  const Job job;
  write_file(job.files / "batch", "<b>&,\" -t tag_lat\n=1+1 -t put\n");
  const Strings csv = lines_of(
      job.ok(words_of("perf --pair -b batch --sweep 8:20 -n 10 -w 1 -v -f --report out.html")));
  REQUIRE(csv.size() == 7);
  CHECK(csv[0].starts_with("batch,size,iterations,"));
  CHECK(csv[3].starts_with("\"<b>&,\"\"\",20,10,"));
  CHECK(csv[4].starts_with("'=1+1,8,10,"));
  const std::string page = read_file(job.files / "out.html");
  CHECK_THAT(page, contains("&lt;b&gt;&amp;") && contains("<polyline") && contains("<td>20 B"));
  CHECK_THAT(page,
             !contains("<b>") && !contains("http") && !contains("nan") && !contains("<script"));
  // The page has the very figure that the CSV has.
  CHECK_THAT(page, contains("<td>" + split(csv[6], ',').at(7) + "<td>"));
}

TEST_CASE("perf's report groups runs by test, and says where it is from", "[perf]") {
  const Job job;
  write_file(job.files / "sizes", "small -s 8 -n 20\nlarge -s 4k -n 5\n");
  write_file(job.files / "tests", "plain -t tag_lat\nflow -t tag_bw\nwild -t tag_lat -C\n");
  const std::string flags = "--pair -b sizes -b tests --report page --rendezvous ";
  const Json first = results(job, flags + "redis://user:hunter2@127.0.0.1:1").at(0);
  const std::string page = read_file(job.files / "page");
  CHECK(occurrences(page, "<h2") == 2);
  CHECK(occurrences(page, "<polyline") == 2 * 3);
  CHECK(occurrences(page, "<circle") == 2 * 6);
  CHECK_THAT(page, contains("</i>plain<") && contains("</i>wild -C<") && !contains("hunter2"));
  CHECK_THAT(page, contains("farpoint perf --json " + flags + "URL"));
  CHECK_THAT(page, contains("<dd>" + first["host"].get<std::string>() + ", with Farpoint") &&
                       contains("UCX " + first["ucx"].get<std::string>()) &&
                       contains("<dd>" + first["date"].get<std::string>().substr(0, 4)));
}

TEST_CASE("perf shows the change since an earlier run", "[perf]") {
  const Job job;
  // As Farpoint 0.1.0 printed it.
  const auto old = [](int size, double mean) {
    return Json::parse(fmt::format(
        R"({{"test":"tag_lat","name":"{0}","size":{0},"blocks":1,"threads":1,"memory":"allocate",)"
        R"("transport":"tcp","path":"ucp","devices":["lo"],"cpus":[0],"peer_cpus":[1],"verified":true,)"
        R"("iterations":9,"iterations_per_sample":1,"bytes_per_second":1,"ops_per_second":1,)"
        R"("latency_us":{{"p50":{1},"p99":{1},"p99.9":{1},"mean":{1}}}}})",
        size, mean));
  };
  const Json slow = old(8, 1e9);
  const Json fast = old(16, 1e-3);
  const std::string flags = "-l -t tag_lat --sweep 8:32 -n 10 -w 1 --compare old ";
  for (const std::string& text :
       {slow.dump() + "\n" + fast.dump() + "\n",
        "\xef\xbb\xbf" + fast.dump(2) + "\r\n" + slow.dump(2), Json{slow, fast}.dump(1)}) {
    write_file(job.files / "old", text);
    const std::vector<Json> all = results(job, flags + "--report page");
    REQUIRE(all.size() == 3);
    CHECK(all[0]["earlier"]["latency_us"]["mean"] == 1e9);
    const double now = all[1]["latency_us"]["mean"];
    CHECK(std::abs(all[1]["time_change_percent"].get<double>() / (1e5 * now - 100) - 1) < 1e-6);
    CHECK(!all[2].contains("earlier"));
  }
  CHECK_THAT(read_file(job.files / "page"),
             contains("1 take less time and 1 take more") && contains("class=better>-100.0%") &&
                 contains("class=worse>+") && contains("class=\"dashed\""));
  CHECK_THAT(job.ok(words_of("perf " + flags)), contains("100.0% less time; was tcp on lo") &&
                                                    contains("more time") &&
                                                    contains("no earlier run"));
  const Strings csv = lines_of(job.ok(words_of("perf -v " + flags)));
  CHECK(csv.at(0).ends_with(",earlier_overall_lat,time_change_percent"));
  CHECK(csv.at(1).ends_with(",1000000000.000,-100.0"));
  CHECK(csv.at(3).ends_with(",,"));

  write_file(job.files / "new", job.ok(words_of("perf -l -t tag_lat -s 16 -n 10 --json")));
  CHECK(results(job, "-l -t tag_lat --sweep 8:16 -n 10 --compare new").at(1).contains("earlier"));
}

TEST_CASE("perf refuses to compare with a file that holds nothing to compare", "[perf]") {
  const Job job;
  const auto refused = [&](const std::string& text, const std::string& why) {
    write_file(job.files / "old", text);
    job.fails(2, why, words_of("perf -l -t put --compare old"));
  };
  const std::string get = job.ok(words_of("perf -l -t get -n 1 --json"));
  refused("", "is empty");
  refused(get, "holds none of these runs");
  refused(get + get.substr(0, 50), "run 2 of \"old\" is not as");
  refused("iterations,50.0_percentile_lat\n", "run 1 of");
  refused("\xff\xfe{", "UTF-16");
  job.fails(1, "cannot read", words_of("perf -l -t put --compare absent"));
  job.fails(1, "cannot read", words_of("perf -l -t put --compare ."));
}

}  // namespace
}  // namespace farpoint::test
