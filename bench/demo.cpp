#include <dlfcn.h>
#include <ucp/api/ucp.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>

#include "command.hpp"
#include "compare.hpp"

namespace farpoint::tools {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t layers = 32;
constexpr std::uint64_t pool_pages = 32;
constexpr std::uint64_t request_pages = 8;
constexpr std::uint64_t page_size = 4096;

std::filesystem::path linked_libucp() {
  Dl_info library{};
  if (dladdr(ucp_get_version_string(), &library) == 0) {
    throw Error(errc::not_found, "cannot tell which libucp this program is linked with");
  }
  return std::filesystem::canonical(library.dli_fname);
}

Workload whole_file(const std::filesystem::path& path) {
  Workload workload = Workload::strided(1, file_size(path));
  workload.payload.resize(workload.block_size);
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(workload.payload.data()),
                 static_cast<std::streamsize>(workload.block_size))) {
    throw system_error("cannot read " + quote(path.string()));
  }
  return workload;
}

/// One request's pages of each layer's K and V pools. Each side has picked its own pages.
Workload kv_cache() {
  std::mt19937_64 random(random_id());
  const auto pick_pages = [&] {
    std::vector<std::uint64_t> pages(pool_pages);
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, random);
    std::vector<std::uint64_t> offsets;
    for (std::uint64_t pool = 0; pool < 2 * layers; ++pool) {
      for (const std::uint64_t page : std::span(pages).first(request_pages)) {
        offsets.push_back((pool * pool_pages + page) * page_size);
      }
    }
    return offsets;
  };
  return {page_size, 2 * layers * pool_pages * page_size, pick_pages(), pick_pages()};
}

struct Payload {
  std::string_view name;
  Workload workload;
};

void print_line(std::string_view payload, std::string_view verb, std::string_view path,
                std::string_view ours, std::string_view theirs, std::string_view ratio) {
  print("  {:<9} {:<4} {:<8} {:>20}   {:>20} {:>9}\n", payload, verb, path, ours, theirs, ratio);
}

std::string columns(std::string_view latency, std::string_view bandwidth) {
  return fmt::format("{:>8} {:>11}", latency, bandwidth);
}

void one_way(std::string_view name, const Workload& workload, Setup setup, Operation operation) {
  const UcxSettings settings = setup == Setup::tcp ? UcxSettings{{"TLS", "tcp"}} : UcxSettings{};
  const std::array<std::unique_ptr<Contender>, 2> contenders{
      make_node(workload, setup), make_plain_ucp(workload, operation, setup, settings)};
  const std::vector<Measurement> measurements =
      compare(contenders, operation, 3, {.warm_up = 10ms, .duration = 25ms});
  const Measurement& plain = measurements[1];
  if (!plain.failure.empty()) throw std::runtime_error(plain.failure);
  const auto figures = [&](const Spread& seconds) {
    return columns(format_seconds(seconds.median),
                   format_bandwidth(static_cast<double>(workload.bytes()) / seconds.median));
  };
  print_line(name, operation == Operation::put ? "put" : "get", measurements[0].note,
             figures(measurements[0].cost), figures(plain.cost),
             three_digits(plain.ratio.median) + "x");
}

void demo() {
  const std::filesystem::path file = linked_libucp();
  const std::array<Payload, 3> payloads{
      {{"word", Workload::strided(1, 8)}, {"file", whole_file(file)}, {"KV cache", kv_cache()}}};
  print("One process puts each of these into a named segment of another, and gets it back:\n\n");
  print("  word      8 bytes\n");
  print("  file      {} ({})\n", escape(file.string()), format_size(payloads[1].workload.bytes()));
  print("  KV cache  {} layers x K and V x {} scattered pages of {}, as one batch ({})\n\n", layers,
        request_pages, format_size(page_size), format_size(payloads[2].workload.bytes()));
  print("{}\nPlain UCP is a put or get loop and a flush, with UCX's defaults.\n",
        describe_conditions());
  for (const Setup setup : {Setup::same_host, Setup::tcp}) {
    print("\n{:<25} {:-^20}   {:-^20}\n", setup == Setup::tcp ? "Over tcp" : "Over shared memory",
          " Farpoint ", " plain UCP ");
    const std::string heading = columns("latency", "bandwidth");
    print_line("", "", "path", heading, heading, "speed-up");
    for (const Payload& payload : payloads) {
      one_way(payload.name, payload.workload, setup, Operation::put);
      one_way("", payload.workload, setup, Operation::get);
    }
  }
  print("\nEvery byte was checked, in the owner after each put and here after each get.\n");
}

}  // namespace
}  // namespace farpoint::tools

int main(int argc, char** argv) {
  using namespace farpoint::tools;
  const Command program{
      .name = "demo",
      .summary = "Moves a file and a KV cache between two processes, beside plain UCP.",
      .example = "demo",
      .run = demo,
  };
  return run_program(program, {}, argc, argv);
}
