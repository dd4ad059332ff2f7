#pragma once

#include <string>
#include <vector>

namespace farpoint::tools {

/// Aligns rows of equal length in columns. The caller escapes the cells.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace farpoint::tools
