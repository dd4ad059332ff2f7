#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

#include "base/system.hpp"

namespace farpoint::ucp::detail {

/// Returns what `print(FILE*)` writes. UCP has no query for some of the facts that it prints.
template <class Print>
std::string printed(Print print) {
  char* text = nullptr;
  std::size_t size = 0;
  FILE* stream = open_memstream(&text, &size);
  if (stream == nullptr) throw system_error("cannot read what UCX prints");
  print(stream);
  (void)std::fclose(stream);
  const Owned<char, std::free> owner(text);
  return {text, size};
}

}  // namespace farpoint::ucp::detail
