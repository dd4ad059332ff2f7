catch_args = ['-DCATCH_CONFIG_FAST_COMPILE']
if catch_dep.version().version_compare('>=3')
  catch_args = ['-DFARPOINT_CATCH3']
endif
catch_dep = declare_dependency(compile_args: catch_args, dependencies: catch_dep)

# A library of its own, because only this file is given UCX's headers.
support_probe = static_library(
  'support_probe', 'probe.cpp',
  cpp_args: '-DFARPOINT_SOURCE_DIR="@0@"'.format(meson.project_source_root()),
  include_directories: include_directories('..'),
  dependencies: ucx_dep,
)

support = static_library(
  'support',
  files('channel.cpp', 'cleanup.cpp', 'matrix.cpp', 'network.cpp',
        'peer.cpp', 'process.cpp', 'results.cpp', 'servers.cpp', 'util.cpp'),
  include_directories: [private_includes, include_directories('..')],
  dependencies: [catch_dep, threads_dep],
  override_options: ['optimization=0'],
)

# A library of its own, because main.cpp must be the first file of its unit to include Catch2.
support_main = static_library(
  'support_main', 'main.cpp',
  include_directories: [private_includes, include_directories('..')],
  dependencies: catch_dep,
  override_options: ['optimization=0'],
)

support_dep = declare_dependency(
  include_directories: include_directories('..'),
  link_with: [support_main, support, support_probe],
  dependencies: [catch_dep, internal_dep],
)
