#pragma once

#include <string>

namespace farpoint::ucp::detail {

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
