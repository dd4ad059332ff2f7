lib_sources += files('error.cpp', 'log.cpp', 'system.cpp', 'text.cpp', 'version.cpp')
