lib_sources += files(
  'handle.cpp', 'heap.cpp', 'join.cpp', 'locks.cpp', 'member_access.cpp', 'roots.cpp', 'space.cpp',
)
