# Each folder adds to `lib_sources` and to these lists. Only lib/ucp is given UCX's headers.
lib_args = ['-DFARPOINT_VERSION="@0@"'.format(meson.project_version())]
lib_deps = [threads_dep, spdlog_dep, json_dep]
ucp_sources = []
ucp_deps = [ucx_dep]

if get_option('b_sanitize') != 'none'
  lib_args += '-DFARPOINT_SANITIZED'
endif
if get_option('fuzzers')
  lib_args += '-fsanitize=fuzzer-no-link'
endif

# A library for each folder, so that a unity build never mixes the file-local names of two.
layers = []
foreach folder : ['base', 'device', 'topology', 'rendezvous', 'transfer', 'membership', 'node', 'global']
  lib_sources = []
  subdir(folder)
  layers += static_library(
    folder, lib_sources,
    cpp_args: lib_args,
    include_directories: private_includes,
    dependencies: lib_deps,
    gnu_symbol_visibility: 'inlineshidden',
    pic: true,
  )
endforeach

subdir('ucp')
layers += static_library(
  'ucp', ucp_sources,
  # A wide load of fields that were just stored one by one stalls, and doubles a short put's time.
  cpp_args: cpp.get_supported_arguments('-fno-tree-slp-vectorize', '-fno-plt'),
  include_directories: private_includes,
  dependencies: [threads_dep, spdlog_dep, ucp_deps],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

link_deps = lib_deps
foreach dep : ucp_deps
  link_deps += dep.partial_dependency(link_args: true, links: true)
endforeach

# Option structs gain fields between minor versions, so the soname includes the minor version.
version_parts = meson.project_version().split('.')
libfarpoint = both_libraries(
  'farpoint',
  link_whole: layers,
  dependencies: link_deps,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  link_depends: 'exports.map',
  version: meson.project_version(),
  soversion: version_parts[0] + '.' + version_parts[1],
  install: true,
)

farpoint_dep = declare_dependency(
  include_directories: public_includes,
  link_with: libfarpoint.get_shared_lib(),
  dependencies: threads_dep,
)
meson.override_dependency('farpoint', farpoint_dep)

# For the command and the tests, which also use what the shared library hides.
internal_dep = declare_dependency(
  include_directories: private_includes,
  link_with: libfarpoint.get_static_lib(),
  dependencies: link_deps,
)
