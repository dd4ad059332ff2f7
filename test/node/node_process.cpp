#include "node/node_process.hpp"

namespace farpoint::test {
namespace {

enum class Reply : char { value, farpoint_error, other_error };

std::vector<call::Function>& functions() {
  static std::vector<call::Function> all;
  return all;
}

/// The test's process orders these calls with the work of the node's threads, but ThreadSanitizer
/// cannot see into another process. `probe` takes the node's lock, which shows it that order.
void synchronise(const ProcessState& state) {
  if (state.node) thrown([&] { std::ignore = state.node->probe(0); });  // It may be closed.
}

std::string answer(ProcessState& state, std::string_view message) {
  std::size_t number = 0;
  call::read(message, number);
  std::string reply;
  synchronise(state);
  try {
    const std::string value = functions().at(number)(state, message);
    call::write(reply, Reply::value);
    reply += value;
  } catch (const Error& error) {
    call::write(reply, Reply::farpoint_error);
    call::write(reply, error.code());
    reply += error.what();
  } catch (const std::exception& error) {
    call::write(reply, Reply::other_error);
    reply += error.what();
  }
  synchronise(state);
  return reply;
}

template <class Options>
auto fields(Options& o) {
  return std::tie(o.name, o.rendezvous, o.transports, o.devices, o.path, o.topology, o.timeout,
                  o.lease, o.metadata, o.listen, o.advertise, o.encrypt, o.token, o.threads);
}

TEST_ROLE("node.process") {
  ProcessState state;
  while (const auto message = parent.next()) parent.send(answer(state, *message));
}

}  // namespace

namespace call {

std::size_t register_function(Function function) noexcept {
  functions().push_back(function);
  return functions().size() - 1;
}

void write(std::string& out, const std::string& text) {
  write(out, text.size());
  out += text;
}

void read(std::string_view& in, std::string& text) {
  std::size_t size = 0;
  read(in, size);
  text = in.substr(0, size);
  in.remove_prefix(size);
}

void write(std::string& out, const std::error_code& code) {
  write(out, code.category() == error_category() ? code.value() : -code.value());
}

void read(std::string_view& in, std::error_code& code) {
  int value = 0;
  read(in, value);
  code = ok;
  if (value > 0) code.assign(value, error_category());
  if (value < 0) code.assign(-value, std::generic_category());
}

void write(std::string& out, const NodeOptions& options) {
  std::apply([&](const auto&... field) { (write(out, field), ...); }, fields(options));
}

void read(std::string_view& in, NodeOptions& options) {
  std::apply([&](auto&... field) { (read(in, field), ...); }, fields(options));
}

}  // namespace call

NodeProcess::NodeProcess(const std::optional<NodeOptions>& node, const PeerOptions& process)
    : process_(std::make_unique<Peer>("node.process", process)) {
  if (!node) return;
  run([](ProcessState& state, const NodeOptions& options) { state.node.emplace(options); }, *node);
}

NodeProcess::NodeProcess(const Node& node) { local_.node = node; }

NodeProcess::~NodeProcess() {
  if (!process_ || std::uncaught_exceptions() > 0 || !process_->running()) return;
  resume();
  const std::string failure = message_of([&] { finish(); });
  if (!failure.empty()) check_failed(__FILE__, __LINE__, failure.c_str());
}

std::string NodeProcess::exchange(const std::string& message) {
  if (process_) process_->send(message);
  const std::string reply = process_ ? process_->receive(limit_) : answer(local_, message);
  std::string_view in = reply;
  Reply kind{};
  call::read(in, kind);
  if (kind == Reply::value) return std::string(in);
  if (kind == Reply::other_error)
    throw std::runtime_error("in the peer process: " + std::string(in));
  std::error_code code;
  call::read(in, code);
  throw Error(code, std::string(in));
}

void NodeProcess::create(const std::string& name, std::size_t size, const SegmentKind& kind) {
  run(
      [](ProcessState& state, const std::string& key, std::size_t bytes,
         const SegmentKind& wanted) {
        SegmentOptions options{.access = wanted.access, .atomics = wanted.atomics};
        if (wanted.backing == Backing::heap) {
          const Pages pages(bytes);
          options.keep_alive = pages.keep_alive();
          state.segments[key] = state.node->expose(key, pages.bytes(), options);
        } else {
          state.segments[key] = state.node->allocate(key, bytes, options);
        }
      },
      name, size, kind);
}

void NodeProcess::open(const std::string& peer, const std::string& segment) {
  run(
      [](ProcessState& state, const std::string& node, const std::string& name) {
        state.ep = result(state.node->connect(node));
        state.remote = result(state.ep.open(name));
      },
      peer, segment);
}

bool NodeProcess::holds(std::span<const std::byte> expected, const std::string& segment) {
  return checksum(expected) ==
         run([](ProcessState& state,
                const std::string& name) { return checksum(state.bytes(name)); },
             segment);
}

}  // namespace farpoint::test
