// The examples and the benchmark that use a store.

#include "helpers.hpp"

namespace farpoint::test {
namespace {

TEST_CASE("the example back end conforms") {
  const Output suite =
      run({build_path("test/test_rendezvous"), "[conformance]~[processes]"},
          {.env = {"FARPOINT_TEST_STORE=map://", "FARPOINT_TEST_RESULTS",
                   "FARPOINT_TEST_PLUGIN=" + build_path("examples/libmap_store.so")}});
  CAPTURE(suite.out, suite.err);
  CHECK(suite.status == 0);
}

TEST_CASE("two nodes meet in the example back end") {
  const Output output = run({build_path("examples/own_store")});
  CAPTURE(output.err);
  CHECK(output.out == "through map://: 42\n");
  CHECK(output.status == 0);
}

TEST_CASE("the thin-layer examples exchange an address and a key through a store") {
  const TempDir directory;
  const ProcessOptions options{.env = {"UCX_NET_DEVICES=lo", "UCX_TLS=tcp"}};
  Process writer({build_path("examples/store_writer"), directory.url()}, options);
  const Output owner = run({build_path("examples/store_owner"), directory.url()}, options);
  CAPTURE(owner.err, writer.err());
  CHECK_THAT(owner.out, contains("received: hello through UCP\n"));
  CHECK(owner.status == 0);
  CHECK(writer.wait() == 0);
}

TEST_CASE("a node makes as many store calls in a large job as in a small one") {
  const auto calls = [](const char* nodes) {
    const Output output = run({build_path("bench/rendezvous"), "--nodes", nodes});
    REQUIRE(output.status == 0);
    const std::string& report = output.out;
    const std::size_t start = report.find("per node:");
    return report.substr(start, report.find(';', start) - start);
  };
  CHECK(calls("12") == calls("60"));
}

}  // namespace
}  // namespace farpoint::test
