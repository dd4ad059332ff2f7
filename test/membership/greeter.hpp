// Stands in for a node's listener in the tests of a bare Directory.
#pragma once

#include <string>
#include <thread>

#include "base/system.hpp"

namespace farpoint::test {

/// Answers each greeting with whether it is meant for `incarnation`, and hangs up.
class Greeter {
 public:
  /// `listen_at` is `HOST:PORT`.
  Greeter(const std::string& listen_at, std::uint64_t incarnation);

 private:
  void serve(const std::stop_token& stop, std::uint64_t incarnation) const;

  Fd listener_;
  std::jthread thread_;
};

}  // namespace farpoint::test
