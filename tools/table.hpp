#pragma once

#include <string>
#include <vector>

namespace farpoint::tools {

/// Rows of equal length, in aligned columns. The caller escapes the cells.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace farpoint::tools
