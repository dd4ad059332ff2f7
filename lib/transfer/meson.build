lib_sources += files('descriptor_fields.cpp', 'handshake.cpp', 'sealed.cpp')
# The C library's resolv has base64.
lib_deps += [zlib_dep, cpp.find_library('resolv')]
