#pragma once

#include "farpoint/transfer/stats.hpp"

namespace farpoint::detail {

/// Reads what `to_json` wrote. Throws `bad_record`.
Stats decode_stats(std::string_view text);

}  // namespace farpoint::detail
