lib_sources += files(
  'cache.cpp', 'handle.cpp', 'heap.cpp', 'home.cpp', 'join.cpp', 'lock_table.cpp', 'locks.cpp',
  'map.cpp', 'member_access.cpp', 'member_links.cpp', 'protocol.cpp', 'roots.cpp', 'session.cpp',
  'space.cpp',
)
