lib_sources += files(
  'assert.cpp', 'error.cpp', 'listening.cpp', 'log.cpp', 'network.cpp', 'system.cpp',
  'text.cpp', 'version.cpp',
)
