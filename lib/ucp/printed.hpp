#pragma once

#include <cstdio>
#include <cstdlib>
#include <memory>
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
  const std::unique_ptr<char, void (*)(void*)> owner(text, std::free);
  return {text, size};
}

}  // namespace farpoint::ucp::detail
