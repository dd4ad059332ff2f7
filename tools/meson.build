cli11_dep = dependency('CLI11', include_type: 'system')

# Shared with the benchmarks.
command_line_dep = declare_dependency(
  include_directories: include_directories('.'),
  link_with: static_library(
    'command_line', 'command.cpp', 'signals.cpp',
    cpp_args: '-DFARPOINT_VERSION="@0@"'.format(meson.project_version()),
    include_directories: private_includes,
    dependencies: [cli11_dep, spdlog_dep],
    override_options: ['optimization=0'],  # CLI11 is slow to optimise, and runs once.
  ),
  dependencies: internal_dep,
)

measure_dep = declare_dependency(
  link_with: static_library(
    'measure',
    files('measure/contender.cpp', 'measure/node_contender.cpp', 'measure/peer_process.cpp',
          'measure/timing.cpp', 'measure/workload.cpp'),
    include_directories: private_includes,
    dependencies: spdlog_dep,
  ),
  dependencies: command_line_dep,
)

tool_sources = files('main.cpp')
tool_sources += files('serve.cpp')
tool_sources += files('topo.cpp', 'topo_svg.cpp', 'topo_view.cpp')

farpoint_exe = executable(
  'farpoint', tool_sources,
  files('expose.cpp', 'files.cpp', 'get.cpp', 'ls.cpp', 'node_options.cpp', 'perf.cpp',
        'progress.cpp', 'put.cpp'),
  dependencies: measure_dep,
  install: true,
)
