lib_sources += files(
  'handle.cpp', 'heap.cpp', 'join.cpp', 'locks.cpp', 'port.cpp', 'roots.cpp', 'space.cpp',
)
