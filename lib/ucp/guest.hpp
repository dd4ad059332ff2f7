#pragma once

#include <string>

namespace farpoint::ucp::detail {

/// How often UCX has failed to accept a tcp connection, as it does with no descriptor left. It then
/// closes that worker's listening socket for good, and says so in its log alone.
unsigned lost_listeners();

/// While it lives, collects the errors that UCX logs on this thread: they often say more than the
/// status that it returns.
class Complaints {
 public:
  enum class Warnings { show, hide };

  explicit Complaints(Warnings warnings = Warnings::show);
  Complaints(const Complaints&) = delete;
  Complaints& operator=(const Complaints&) = delete;
  ~Complaints();

  void add(const char* line);
  const std::string& text() const { return text_; }
  Warnings warnings() const { return warnings_; }

 private:
  Complaints* outer_;
  Warnings warnings_;
  std::string text_;
};

}  // namespace farpoint::ucp::detail
