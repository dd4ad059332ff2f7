// The thin layer in a program that has another user of UCX, or no threads to spare.

#include <pthread.h>
#include <ucp/api/ucp.h>

#include <atomic>
#include <filesystem>

#include "farpoint/base/log.hpp"
#include "ucp/session.hpp"

namespace farpoint::test {
namespace {

TEST_ROLE("ucp.out-of-threads") {
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto attempt = [] { const ucp::Worker worker{ucp::Context(context_options(row("tcp")))}; };
  // No thread can have such a stack. RLIMIT_NPROC would not bind root.
  pthread_attr_t usual;
  pthread_attr_t impossible;
  pthread_getattr_default_np(&usual);
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, std::size_t{1} << 60U);
  ROLE_CHECK(pthread_setattr_default_np(&impossible) == 0);
  ROLE_CHECK(error_of(attempt) == errc::resource_limit);
  const auto before = descriptors();
  ROLE_CHECK(message_of(attempt).find("thread") != std::string::npos);
  ROLE_CHECK(descriptors() == before);
  ROLE_CHECK(pthread_setattr_default_np(&usual) == 0);
  const ucp::Worker worker{ucp::Context(context_options(row("tcp")))};
  const ucp::Worker other(worker.context(), {.progress_thread = true});
  auto receive = other.recv({}, 1);
  finish(ucp::Endpoint(worker, other.address()).send_sync({}, 1));
}

TEST_CASE("a thread that UCX cannot start gives resource_limit, and a later attempt works") {
  Peer program("ucp.out-of-threads");
  REQUIRE(program.wait() == 0);
}

/// Makes UCX log an error, as another library would.
void fail_in_plain_ucx() {
  ucp_context_h context = nullptr;
  ucp_config_t* config = nullptr;
  ROLE_CHECK(ucp_config_read(nullptr, nullptr, &config) == UCS_OK);
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES;
  params.features = UCP_FEATURE_TAG;
  ROLE_CHECK(ucp_config_modify(config, "TLS", "pigeon") == UCS_OK);
  ROLE_CHECK(ucp_init(&params, config, &context) != UCS_OK);
  ucp_config_release(config);
}

TEST_ROLE("ucp.beside-another-library") {
  static std::atomic<int> errors = 0;
  set_log_sink([](LogLevel level, std::string_view) { errors += level == LogLevel::error; });
  const auto errors_of = [](const std::function<void()>& action) {
    errors = 0;
    action();
    return errors.load();
  };
  ROLE_CHECK(errors_of(fail_in_plain_ucx) > 0);
  ROLE_CHECK(errors_of([] {
               ROLE_CHECK(error_of([] { ucp::Context({.overrides = {{"TLS", "pigeon"}}}); }));
             }) == 0);

  // The other library may be called from the program's callbacks too.
  const ucp::Worker worker{ucp::Context(context_options(row("tcp")))};
  const ucp::Endpoint endpoint(worker, worker.address());
  int in_handler = -1;
  int in_callback = -1;
  worker.on_active_message(1, [&](auto&) { in_handler = errors_of(fail_in_plain_ucx); });
  worker.recv({}, 1).then([&](auto, auto) { in_callback = errors_of(fail_in_plain_ucx); });
  endpoint.send_active(1, {});
  endpoint.send({}, 1);
  ROLE_CHECK(progress_until(worker, [&] { return in_handler >= 0 && in_callback >= 0; }));
  ROLE_CHECK(in_handler > 0 && in_callback > 0);
}

TEST_CASE("another library's UCX errors keep their level, and Farpoint's own are demoted") {
  Peer program("ucp.beside-another-library", {.env = {"FARPOINT_LOG", "UCX_LOG_LEVEL"}});
  REQUIRE(program.wait() == 0);
}

}  // namespace
}  // namespace farpoint::test
