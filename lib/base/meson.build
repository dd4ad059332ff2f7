lib_sources += files(
  'assert.cpp', 'error.cpp', 'log.cpp', 'network.cpp', 'system.cpp', 'text.cpp', 'version.cpp',
)
