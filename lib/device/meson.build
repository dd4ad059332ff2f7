lib_sources += files('driver.cpp', 'loader.cpp', 'sharing.cpp', 'stream.cpp')
lib_deps += cpp.find_library('dl')
