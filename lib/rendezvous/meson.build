lib_sources += files(
  'store.cpp', 'table.cpp', 'mem.cpp',
  'file/bell.cpp', 'file/files.cpp', 'file/leases.cpp', 'file/records.cpp', 'file/store.cpp',
  'http/absent.cpp',
)
lib_deps += zlib_dep
