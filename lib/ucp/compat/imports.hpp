#pragma once

#include <dlfcn.h>

#include <string_view>

namespace farpoint::ucp::compat {

/// Makes the loaded shared library whose file name starts with `library` call `replacement` where
/// it would call `symbol`. Returns false if the library is not loaded, does not reach the symbol
/// through its global offset table, or that table cannot be written.
bool redirect_import(std::string_view library, std::string_view symbol, void* replacement);

template <class Result, class... Args>
bool redirect_import(std::string_view library, std::string_view symbol,
                     Result (*replacement)(Args...)) {
  return redirect_import(library, symbol, reinterpret_cast<void*>(replacement));
}

/// Finds a function or variable that UCX exports, but declares in no installed header.
template <class T>
bool find_symbol(const char* name, T*& symbol) {
  symbol = reinterpret_cast<T*>(dlsym(RTLD_DEFAULT, name));
  return symbol != nullptr;
}

}  // namespace farpoint::ucp::compat
