#include "faults/rails.hpp"

#include <set>

#include "base/text.hpp"

namespace farpoint::test {

NodeOptions on_devices(const Job& job, const std::string& name, const std::string& transports,
                       const std::string& devices) {
  NodeOptions options = job.options(name);
  options.transports = transports;
  options.devices = devices;
  return options;
}

std::string route_of(NodeProcess& user, const std::string& location) {
  return user.run(
      [](ProcessState& state, const std::string& from) {
        const Route route = state.remote.route(from);
        std::multiset<std::string> rails;
        for (const auto& rail : route.rails) {
          rails.insert(rail.local_device + ">" + rail.remote_device);
        }
        return route.transport + " " + join({rails.begin(), rails.end()}, " ");
      },
      location);
}

void await_route(NodeProcess& user, const std::string& wanted) {
  std::string route;
  (void)eventually([&] { return (route = route_of(user)) == wanted; });
  REQUIRE(route == wanted);
}

std::error_code cut_under_traffic(NodeProcess& user, const std::function<void()>& cut) {
  user.run([](ProcessState& state) {
    state.buffers = {pattern(striped_size, 0)};
    state.requests.push_back(state.ep.put(state.buffers.front(), state.remote.at(0)));
  });
  auto traffic = user.start([](ProcessState& state) {
    const Deadline end = deadline_after(scaled(default_timeout));
    while (outcome(state.requests.back()) == ok && Clock::now() < end) {
      state.requests.back() = state.ep.put(state.buffers.front(), state.remote.at(0));
    }
    return state.requests.back().status();
  });
  cut();
  const Deadline was_cut = Clock::now();
  const std::error_code code = traffic.get();
  CHECK(milliseconds(Clock::now() - was_cut) < milliseconds(scaled(2s)));
  return code;
}

void check_recovery(NodeProcess& user, NodeProcess& owner, const std::string& route) {
  const Deadline began = Clock::now();
  user.open("owner");
  CHECK(milliseconds(Clock::now() - began) < milliseconds(scaled(2s)));
  CHECK(route_of(user) == route);
  round_trip(user, striped_size, 2);
  CHECK(owner.holds(pattern(striped_size, 2)));
}

}  // namespace farpoint::test
