lib_sources += files(
  'assert.cpp', 'cgroup.cpp', 'error.cpp', 'fork.cpp', 'listening.cpp', 'log.cpp',
  'memory_reserve.cpp', 'network.cpp', 'system.cpp', 'text.cpp', 'thread.cpp', 'version.cpp',
)
