// Rewrites an entry of a loaded library's global offset table, as UCX's own memory hooks do.
// Defining the symbol instead would work only in a program that loads Farpoint before UCX.

#include "ucp/compat/imports.hpp"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <optional>
#include <span>

namespace farpoint::ucp::compat {
namespace {

struct Library {
  Elf64_Addr base;
  std::span<const Elf64_Phdr> segments;
};

template <class T>
T* at_address(Elf64_Addr address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

std::optional<Library> find_library(std::string_view name) {
  struct Search {
    std::string_view name;
    std::optional<Library> found;
  } result{name, {}};
  const auto visit = [](dl_phdr_info* each, std::size_t /*size*/, void* argument) {
    auto& search = *static_cast<Search*>(argument);
    const std::string_view path = each->dlpi_name;
    if (!path.substr(path.rfind('/') + 1).starts_with(search.name)) return 0;
    search.found = Library{each->dlpi_addr, {each->dlpi_phdr, each->dlpi_phnum}};
    return 1;
  };
  dl_iterate_phdr(visit, &result);
  return result.found;
}

/// Returns the value of an entry in the library's dynamic section, or 0 if it has none.
Elf64_Xword dynamic_value(const Library& library, Elf64_Sxword tag) {
  for (const Elf64_Phdr& segment : library.segments) {
    if (segment.p_type != PT_DYNAMIC) continue;
    const auto* entry = at_address<const Elf64_Dyn>(library.base + segment.p_vaddr);
    for (; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
  }
  return 0;
}

template <class T>
const T* dynamic_table(const Library& library, Elf64_Sxword tag) {
  // Only some dynamic linkers add the library's base to these addresses in place.
  const Elf64_Addr address = dynamic_value(library, tag);
  return at_address<const T>(address < library.base ? library.base + address : address);
}

/// Whether the dynamic linker made the page read-only after it had relocated the library.
bool is_read_only(const Library& library, Elf64_Addr page, Elf64_Addr page_size) {
  for (const Elf64_Phdr& segment : library.segments) {
    if (segment.p_type != PT_GNU_RELRO) continue;
    const Elf64_Addr start = library.base + segment.p_vaddr;
    return page + page_size > start && page + page_size <= start + segment.p_memsz;
  }
  return false;
}

bool overwrite(const Library& library, Elf64_Addr entry, void* value) {
  const auto page_size = static_cast<Elf64_Addr>(sysconf(_SC_PAGESIZE));
  const Elf64_Addr page = entry / page_size * page_size;
  const bool read_only = is_read_only(library, page, page_size);
  if (read_only && mprotect(at_address<void>(page), page_size, PROT_READ | PROT_WRITE) != 0)
    return false;
  std::atomic_ref(*at_address<void*>(entry)).store(value);
  if (read_only) mprotect(at_address<void>(page), page_size, PROT_READ);
  return true;
}

}  // namespace

bool redirect_import(std::string_view library, std::string_view symbol, void* replacement) {
  const std::optional<Library> loaded = find_library(library);
  if (!loaded) return false;
  const auto* const symbols = dynamic_table<Elf64_Sym>(*loaded, DT_SYMTAB);
  const auto* const names = dynamic_table<char>(*loaded, DT_STRTAB);
  bool found = false;
  for (const auto& [table, size] :
       {std::pair{DT_RELA, DT_RELASZ}, std::pair{DT_JMPREL, DT_PLTRELSZ}}) {
    const std::span relocations(dynamic_table<Elf64_Rela>(*loaded, table),
                                dynamic_value(*loaded, size) / sizeof(Elf64_Rela));
    for (const Elf64_Rela& each : relocations) {
      if (symbol != names + symbols[ELF64_R_SYM(each.r_info)].st_name) continue;
      if (!overwrite(*loaded, loaded->base + each.r_offset, replacement)) return false;
      found = true;
    }
  }
  return found;
}

}  // namespace farpoint::ucp::compat
