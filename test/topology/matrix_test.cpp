#include "farpoint/base/error.hpp"
#include "machines.hpp"
#include "support/test.hpp"

namespace farpoint::test {
namespace {

Topology four_nics() {
  return Topology::parse(R"({"cpu:0": [["a", "b"], ["c", "d"]], "cpu:1": [["c"], ["a"]]})");
}

/// Concatenates the names of the NICs that these attempts select.
std::string picks(Topology& matrix, const std::string& location, const std::vector<int>& attempts) {
  std::string names;
  for (const int attempt : attempts) {
    const auto index = matrix.select(location, attempt);
    names += index ? matrix.nics().at(*index).name : "-";
  }
  return names;
}

TEST_CASE("writing, reading and writing a matrix gives the same text") {
  const Topology first = Topology::parse(GENERATE(
      eight_gpu_machine(), std::string("{}"),
      std::string(R"({"*": [[], []], "cpu:10": [["a\"\\\u00e9\n"], []], "cpu:2": [[], ["b"]]})")));
  const Topology second = Topology::parse(first.to_json());
  CHECK(second.to_json() == first.to_json());
  CHECK(second.matrix() == first.matrix());
  CHECK(nic_names(second.nics()) == nic_names(first.nics()));
}

TEST_CASE("a matrix is read as people type it") {
  const std::string text = GENERATE(
      R"({"cpu:0": [["a", "a"], ["b", "a"]]})", "\xef\xbb\xbf{\"cpu:0\": [[\"a\"], [\"b\"]]}",
      "// rack 4\r\n{\r\n\t\"cpu:0\": [[\"a\"], /* spare */ [\"b\"]]\r\n}\r\n",
      R"({"CPU:00": [["a"], ["b"]]})");
  CHECK(Topology::parse(text).to_json() == "{\n  \"cpu:0\": [[\"a\"], [\"b\"]]\n}\n");
}

TEST_CASE("a location with empty lists or no entry still gets a NIC") {
  const Topology gpus =
      Topology::parse(R"({"cuda:0": [["a"], ["b"]], "cuda:1": [[], ["b"]], "cuda:2": [[], []]})");
  CHECK(shown(gpus, "cuda:1") == "b | ");
  for (const char* location : {"cuda:2", "cpu:0", "*"}) CHECK(shown(gpus, location) == "a | b");
  const Topology wild = Topology::parse(R"({"cuda:0": [["a"], []], "*": [["b"], []]})");
  CHECK(shown(wild, "cpu:0") == "b | ");
}

TEST_CASE("a bad matrix names its key and changes nothing") {
  const std::string entry =
      GENERATE(R"("cuda:1": "mlx5_0")", R"("cuda:1": ["mlx5_0"])", R"("cuda:1": [["mlx5_0"]])",
               R"("cuda:1": [[], [], []])", R"("cuda:1": [[1], []])", R"("cuda:1": [[""], []])",
               R"("cuda:1": null)", R"("cuda:1": [[], ["mlx5_9"]])", R"("cuda:1x": [[], []])",
               R"("cuda:1": [[], []], "cuda:1": [[], []])");
  Topology machine = Topology::parse(eight_gpu_machine());
  const Topology before = machine;
  CHECK_THAT(
      message_of([&] { machine.read_json(R"({"cpu:0": [["mlx5_3"], []], )" + entry + "}"); }),
      contains("the key \"cuda:1"));
  CHECK(machine.matrix() == before.matrix());
  CHECK(nic_names(machine.nics()) == nic_names(before.nics()));
}

TEST_CASE("a matrix that is broken, too large or too deep is refused") {
  const auto refusal = [](const std::string& text) {
    return message_of([&] { Topology::parse(text); });
  };
  CHECK_THAT(refusal("{\n\"cpu:0\": [[],[]],\n}"), contains("line 3"));
  CHECK_THAT(refusal("[]"), contains("is an object"));
  CHECK_THAT(refusal("{}" + std::string(1 << 20, ' ')), contains("1 MiB"));
  CHECK_THAT(refusal("{\"cpu:0\":" + std::string(50000, '[') + std::string(50000, ']') + "}"),
             contains("cpu:0"));
}

TEST_CASE("a matrix file for this machine may name only its devices") {
  const TempDir dir;
  write_file(dir / "here.json", R"({"cpu:0": [["lo"], []]})");
  write_file(dir / "there.json", R"({"cpu:0": [["lo"], ["nowhere0"]]})");
  CHECK(Topology::load(dir / "here.json").nics().at(0).kind == NicKind::ethernet);
  CHECK(shown(Topology::load(dir / "here.json", {"lo"}), "cpu:0") == "lo | ");
  CHECK_THAT(message_of([&] { Topology::load(dir / "there.json"); }),
             contains("there.json") && contains("cpu:0") && contains("nowhere0"));
}

TEST_CASE("first attempts rotate over the preferred NICs, and retries visit each NIC once") {
  Topology matrix = four_nics();
  CHECK(picks(matrix, "cpu:0", {0, 0, 0}) == "aba");
  CHECK(picks(matrix, "cpu:1", {0, 0}) == "cc");
  CHECK(picks(matrix, "cpu:0", {0, 1, 2, 3, 4}) == "bacdb");
  CHECK(picks(matrix, "*", {0, 1, 2, 3, 0, 0}) == "abcdbc");
  CHECK(matrix.select("cpu:0", 1, 7) == 0);
}

TEST_CASE("a disabled NIC is passed over, and no index moves") {
  Topology matrix = four_nics();
  matrix.disable("a");
  CHECK(matrix.select("cpu:0") == 1);
  CHECK(picks(matrix, "cpu:0", {0, 1, 2, 3}) == "bcdb");
  matrix.disable("b");
  CHECK(shown(matrix, "cpu:0") == "c,d | ");
  matrix.disable("c");
  CHECK(picks(matrix, "cpu:1", {0}) == "d");
  matrix.disable("d");
  CHECK(picks(matrix, "cpu:0", {0, 1}) == "--");
  matrix.enable("b");
  CHECK(matrix.select("cpu:0") == 1);
  CHECK(nic_names(matrix.nics()) == Strings{"a", "b", "c", "d"});
  CHECK(error_of([&] { matrix.disable("e"); }) == errc::not_found);
}

TEST_CASE("a cleared topology is empty and selects nothing") {
  Topology matrix = four_nics();
  CHECK(!matrix.empty());
  matrix.clear();
  CHECK(matrix.empty());
  CHECK(picks(matrix, "cpu:0", {0}) == "-");
}

}  // namespace
}  // namespace farpoint::test
