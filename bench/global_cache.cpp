// What the cache of the global address space gains. Three members over tcp join one space with the
// cache and one without, and run each workload on both in turn.
//
//   global_cache [--seconds S] [--svg FILE]

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <farpoint/global.hpp>
#include <filesystem>
#include <fstream>
#include <future>
#include <numeric>
#include <random>

#include "base/format.hpp"

namespace {

namespace fp = farpoint;
namespace gl = farpoint::global;
using Seconds = std::chrono::duration<double>;
using Cell = gl::Ptr<std::uint64_t>;

constexpr gl::Member members = 3;
constexpr int rounds = 5;
constexpr std::uint64_t cache_bytes = 16 << 20;
constexpr std::uint64_t array_words = (32 << 20) / 8;  // In each member.
constexpr std::uint64_t fan_out = 32;
constexpr std::uint64_t tree_keys = fan_out * fan_out * fan_out * 4;

/// A node of a B-tree. A leaf has values in place of children.
struct alignas(512) TreeNode {
  std::array<std::uint64_t, fan_out> keys;
  std::array<std::uint64_t, fan_out> children;
};

/// Draws ranks with Zipf's law, and scatters them over the keys.
class Zipf {
 public:
  Zipf() : sums_(tree_keys) {
    for (std::uint64_t i = 0; i < tree_keys; ++i)
      sums_[i] = 1 / std::pow(static_cast<double>(i + 1), 0.99);
    std::partial_sum(sums_.begin(), sums_.end(), sums_.begin());
  }
  std::uint64_t operator()(std::mt19937_64& random) const {
    const double at = std::uniform_real_distribution(0.0, sums_.back())(random);
    return (std::ranges::lower_bound(sums_, at) - sums_.begin()) * 40'503 % tree_keys;
  }

 private:
  std::vector<double> sums_;
};

/// One member's part in one of the two spaces.
class Side {
 public:
  Side(const fp::Node& node, const std::string& name, std::uint64_t cache)
      : node_(node),
        space_(gl::Space::join(node, {.name = name,
                                      .members = members,
                                      .bytes = 8 * array_words + (4 << 20),
                                      .cache_bytes = cache})
                   .wait()),
        h_(space_.handle()),
        random_(space_.self()) {
    h_.publish(std::to_string(space_.self()),
               h_.allocate<std::uint64_t>(array_words, {.alignment = 512}));
    for (gl::Member member = 1; member <= members; ++member)
      arrays_.push_back(h_.find<std::uint64_t>(std::to_string(member)));
    if (space_.self() == 1) {
      h_.publish("tree", build_tree());
      h_.publish("total", h_.allocate<std::uint64_t>(1));
    }
    root_ = h_.find<TreeNode>("tree");
    total_ = h_.find<std::uint64_t>("total");
  }

  const gl::Space& space() const { return space_; }
  Cell array_of(gl::Member member) const { return arrays_[member - 1]; }

  /// All members call this together. Returns their operations in a second.
  double throughput(const std::function<void(Side&)>& operation, Seconds length) {
    node_.barrier("start", members).wait();
    const fp::Deadline start = fp::Clock::now();
    std::uint64_t count = 0;
    for (; count == 0 || fp::Clock::now() - start < length; count += 16) {
      for (int i = 0; i < 16; ++i) operation(*this);
    }
    h_.mfence();
    h_.fetch_add(total_, static_cast<std::uint64_t>(static_cast<double>(count) /
                                                    Seconds(fp::Clock::now() - start).count()));
    node_.barrier("end", members).wait();
    const std::uint64_t total = h_.read(total_);
    return static_cast<double>(total - std::exchange(total_before_, total));
  }

  /// Looks a key up and checks its value, or updates that under its leaf's lock.
  void use_tree(const Zipf& zipf, unsigned updates_in_100) {
    const std::uint64_t key = zipf(random_);
    gl::Ptr<TreeNode> at = root_;
    for (int level = 3;; --level) {
      const TreeNode node = h_.read(at);
      const std::size_t index = std::ranges::upper_bound(node.keys, key) - node.keys.begin() - 1;
      if (level != 0) {
        at = std::bit_cast<gl::Ptr<TreeNode>>(node.children[index]);
        continue;
      }
      if (node.children[index] % tree_keys != key) throw std::runtime_error("a lookup is wrong");
      if (random_() % 100 >= updates_in_100) return;
      const Cell value = at.as<std::uint64_t>(offsetof(TreeNode, children) + 8 * index);
      const gl::Lock lock = h_.lock(at);
      h_.write(value, h_.read(value) + tree_keys);
      return;
    }
  }

  /// Reads or writes a word. The shared words are the first `words` of each member's array, and the
  /// others are as many again in each array that only this member uses.
  void use_arrays(std::uint64_t words, unsigned reads_in_100, unsigned shared_in_100) {
    const std::uint64_t start = random_() % 100 < shared_in_100 ? 0 : space_.self() * words;
    const Cell cell =
        arrays_[random_() % members] + static_cast<std::ptrdiff_t>(start + random_() % words);
    if (random_() % 100 < reads_in_100) {
      h_.read(cell);
    } else {
      h_.write(cell, 1);
    }
  }

 private:
  /// The nodes of each level lie at all members in turn.
  gl::Ptr<TreeNode> build_tree() {
    std::vector<std::uint64_t> keys(tree_keys);
    std::iota(keys.begin(), keys.end(), 0);
    std::vector<std::uint64_t> children = keys;
    while (keys.size() > 1) {
      const std::size_t count = (keys.size() + fan_out - 1) / fan_out;
      std::array<gl::Ptr<TreeNode>, members> blocks;
      for (gl::Member i = 0; i < members; ++i)
        blocks[i] = h_.allocate<TreeNode>(count / members + 1, {.home = i + 1});
      for (std::size_t i = 0; i < count; ++i) {
        TreeNode node{};
        node.keys.fill(UINT64_MAX);
        const std::size_t size = std::min<std::size_t>(fan_out, keys.size() - i * fan_out);
        std::copy_n(&keys[i * fan_out], size, node.keys.begin());
        std::copy_n(&children[i * fan_out], size, node.children.begin());
        const gl::Ptr<TreeNode> at = blocks[i % members] + static_cast<std::ptrdiff_t>(i / members);
        h_.write(at, node);
        keys[i] = node.keys[0];
        children[i] = std::bit_cast<std::uint64_t>(at);
      }
      keys.resize(count);
    }
    return std::bit_cast<gl::Ptr<TreeNode>>(children[0]);
  }

  fp::Node node_;
  gl::Space space_;
  gl::Handle h_;
  std::mt19937_64 random_;
  std::vector<Cell> arrays_;
  gl::Ptr<TreeNode> root_;
  Cell total_;
  std::uint64_t total_before_ = 0;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

struct Rates {
  double cached;
  double uncached;
};

Rates compare(Side& cached, Side& uncached, const std::function<void(Side&)>& operation,
              Seconds length, int turns) {
  cached.throughput(operation, 2 * length);
  std::vector<double> with;
  std::vector<double> without;
  for (int i = 0; i < turns; ++i) {
    with.push_back(cached.throughput(operation, length));
    without.push_back(uncached.throughput(operation, length));
  }
  return {median(with), median(without)};
}

/// Returns the reads in a second of so many threads together, each of which reads the same 32 KiB.
double warm_reads(const Side& side, int threads, Seconds length) {
  const auto read = [&] {
    gl::Handle h = side.space().handle();
    std::uint64_t count = 0;
    for (std::ptrdiff_t i = 0; i < 4096; ++i) h.read(side.array_of(2) + i);
    const fp::Deadline start = fp::Clock::now();
    for (; count == 0 || fp::Clock::now() - start < length; count += 4096) {
      for (std::ptrdiff_t i = 0; i < 4096; ++i) h.read(side.array_of(2) + i * 67 % 4096);
    }
    return static_cast<double>(count) / Seconds(fp::Clock::now() - start).count();
  };
  std::vector<std::future<double>> all(threads);
  for (auto& each : all) each = std::async(std::launch::async, read);
  double sum = 0;
  for (auto& each : all) sum += each.get();
  return sum;
}

constexpr std::array read_ratios{0U, 50U, 80U, 90U, 95U, 99U, 100U};
constexpr std::array sharing_ratios{0U, 50U, 100U};
using Curve = std::array<double, read_ratios.size()>;

/// The last curve is that without the cache.
std::string plot(const std::vector<Curve>& curves) {
  constexpr std::array colours{"#1b7837", "#2166ac", "#b2182b", "#555555"};
  const auto x = [](std::size_t i) { return 80 + 75 * i; };
  const auto y = [](double rate) { return 330 - 70 * std::clamp(std::log10(rate) - 4, 0.0, 4.0); };
  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 700 380' font-family='sans-serif' "
      "font-size='13'>\n<rect width='700' height='380' fill='white'/>\n<text x='80' y='25' "
      "font-size='15'>Operations in a second, of three members over tcp</text>\n<text x='305' "
      "y='372' text-anchor='middle'>Share of reads</text>\n";
  for (int power = 4; power <= 8; ++power) {
    svg += fmt::format(
        "<path d='M80 {0:.0f}H530' stroke='#dddddd'/><text x='72' y='{0:.0f}' dy='4' "
        "text-anchor='end'>{1}</text>\n",
        y(std::pow(10, power)), std::array{"10 k", "100 k", "1 M", "10 M", "100 M"}[power - 4]);
  }
  for (std::size_t i = 0; i < read_ratios.size(); ++i)
    svg +=
        fmt::format("<text x='{}' y='350' text-anchor='middle'>{}%</text>\n", x(i), read_ratios[i]);
  for (std::size_t curve = 0; curve < curves.size(); ++curve) {
    std::string points;
    for (std::size_t i = 0; i < read_ratios.size(); ++i)
      points += fmt::format("{},{:.1f} ", x(i), y(curves[curve][i]));
    svg += fmt::format(
        "<polyline points='{0}' fill='none' stroke='{1}' stroke-width='2'/><text x='545' y='{2}' "
        "fill='{1}'>{3}</text>\n",
        points, colours[curve], 60 + 22 * curve,
        curve < sharing_ratios.size() ? fmt::format("Cache, {}% shared", sharing_ratios[curve])
                                      : "No cache, 100% shared");
  }
  return svg + "</svg>\n";
}

void run_member(const std::string& name, const std::string& store, Seconds length,
                const std::string& svg) {
  const fp::Node node({.name = name, .rendezvous = store, .transports = "tcp", .devices = "lo"});
  Side cached(node, "cached", cache_bytes);
  Side uncached(node, "uncached", 0);
  const bool reports = cached.space().self() == 1;
  node.barrier("built", members).wait();
  if (reports) {
    std::vector<double> one;
    std::vector<double> two;
    for (int i = 0; i < rounds; ++i) {
      one.push_back(warm_reads(cached, 1, length / 2));
      two.push_back(warm_reads(cached, 2, length / 2));
    }
    fmt::print(
        "a warm 8 B read: {:.1f} ns; two threads read {:.2f}x as much\n\n{:<36}{:>12}{:>12}  "
        "ratio\n",
        1e9 / median(one), median(two) / median(one), "operations in a second", "cache",
        "no cache");
  }
  const auto row = [&](std::string_view what, const std::function<void(Side&)>& operation,
                       int turns) {
    const Rates rates = compare(cached, uncached, operation, length, turns);
    if (reports)
      fmt::print("{:<36}{:>12.0f}{:>12.0f}  {:.2f}\n", what, rates.cached, rates.uncached,
                 rates.cached / rates.uncached);
    return rates;
  };
  const Zipf zipf;
  row(
      "B-tree, read only", [&](Side& side) { side.use_tree(zipf, 0); }, rounds);
  row(
      "B-tree, 5% updates", [&](Side& side) { side.use_tree(zipf, 5); }, rounds);
  row(
      "uniform, half writes, 96 MiB", [](Side& side) { side.use_arrays(array_words, 50, 100); },
      rounds);
  std::vector<Curve> curves(sharing_ratios.size() + 1);
  for (std::size_t curve = 0; !svg.empty() && curve < sharing_ratios.size(); ++curve) {
    for (std::size_t i = 0; i < read_ratios.size(); ++i) {
      const Rates rates = row(
          fmt::format("{}% reads, {}% shared", read_ratios[i], sharing_ratios[curve]),
          [&](Side& side) { side.use_arrays(32'768, read_ratios[i], sharing_ratios[curve]); }, 3);
      curves[curve][i] = rates.cached;
      curves.back()[i] = rates.uncached;
    }
  }
  if (reports && !svg.empty() && !(std::ofstream(svg) << plot(curves) << std::flush))
    throw std::runtime_error("cannot write " + svg);
  node.barrier("done", members).wait();
}

}  // namespace

int main(int argc, char** argv) {
  Seconds length(0.3);
  std::string svg;
  for (int i = 1; i < argc; i += 2) {
    const std::string_view flag = i + 1 < argc ? argv[i] : "";
    if (flag == "--svg") svg = argv[i + 1];
    if (flag == "--seconds") length = Seconds(std::strtod(argv[i + 1], nullptr));
    if ((flag == "--svg" || flag == "--seconds") && length.count() > 0 && length.count() <= 3)
      continue;
    std::fputs("usage: global_cache [--seconds S] [--svg FILE], with up to 3 seconds for a turn\n",
               stderr);
    return 2;
  }
  std::string directory = std::filesystem::temp_directory_path() / "farpoint-cache-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) return 1;
  gl::Member own = 1;
  for (gl::Member other = 2; other <= members && own == 1; ++other) {
    if (fork() == 0) own = other;
  }
  int status = 0;
  try {
    run_member(std::to_string(own), "file://" + directory, length, svg);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    status = 1;
  }
  if (own != 1) return status;
  for (int theirs = 0; wait(&theirs) > 0;) status |= theirs != 0 ? 1 : 0;
  std::filesystem::remove_all(directory);
  return status;
}
