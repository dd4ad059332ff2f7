#include "farpoint/base/error.hpp"

#include <array>

namespace farpoint {
namespace {

class Category final : public std::error_category {
 public:
  const char* name() const noexcept override { return "farpoint"; }

  std::string message(int code) const override {
    // In the order of errc.
    static constexpr std::array names{"ok",
                                      "not_found",
                                      "name_taken",
                                      "out_of_bounds",
                                      "misaligned",
                                      "read_only",
                                      "withdrawn",
                                      "peer_lost",
                                      "timed_out",
                                      "cancelled",
                                      "incompatible_peer",
                                      "bad_record",
                                      "unauthorized",
                                      "unreachable",
                                      "too_large",
                                      "invalid_argument",
                                      "unsupported",
                                      "resource_limit",
                                      "closed",
                                      "truncated",
                                      "io_error"};
    const auto index = static_cast<std::size_t>(code);
    return index < names.size() ? names[index] : "unknown";
  }
};

}  // namespace

const std::error_category& error_category() noexcept {
  // It is never destroyed, because codes are compared during exit too.
  static const Category& category = *new Category;  // NOLINT(bugprone-unhandled-exception-at-new)
  return category;
}

}  // namespace farpoint
