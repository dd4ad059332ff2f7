cli11_dep = dependency('CLI11', include_type: 'system')
tool_includes = [private_includes, include_directories('.')]

# Shared with the benchmarks.
command_line_dep = declare_dependency(
  include_directories: tool_includes,
  link_with: static_library(
    'command_line', 'command.cpp', 'files.cpp', 'signals.cpp',
    include_directories: tool_includes,
    dependencies: [cli11_dep, spdlog_dep],
    override_options: ['optimization=0'],  # CLI11 is slow to optimise, and runs once.
  ),
  dependencies: internal_dep,
)

measure_dep = declare_dependency(
  link_with: static_library(
    'measure', 'measure/channel.cpp', 'measure/figures.cpp', 'measure/initiator.cpp',
    'measure/peer_process.cpp', 'measure/workload.cpp',
    include_directories: tool_includes,
    dependencies: spdlog_dep,
  ),
  dependencies: command_line_dep,
)

perf_library = static_library(
  'perf', 'perf/control.cpp', 'perf/node_runner.cpp', 'perf/session.cpp', 'perf/thin_runner.cpp',
  'perf/thin_worker.cpp',
  'perf/uct_buffers.cpp', 'perf/uct_checks.cpp', 'perf/uct_runner.cpp', 'perf/uct_worker.cpp',
  include_directories: tool_includes,
  dependencies: [spdlog_dep, json_dep],
)

perf_command_library = static_library(
  'perf_command', 'perf/client.cpp', 'perf/compare.cpp', 'perf/outcome.cpp', 'perf/output.cpp',
  'perf/perf.cpp', 'perf/plan.cpp', 'perf/plot.cpp', 'perf/report.cpp', 'perf/spec.cpp',
  include_directories: tool_includes,
  dependencies: [spdlog_dep, json_dep],
  override_options: ['optimization=0'],  # None of it runs while the clock does.
)

check_library = static_library(
  'check', 'check/agent.cpp', 'check/check.cpp', 'check/cure.cpp', 'check/host.cpp',
  'check/plan.cpp', 'check/report.cpp', 'check/trial.cpp', 'check/worker.cpp',
  include_directories: tool_includes,
  dependencies: link_deps,
  override_options: ['optimization=0'],  # What it times is inside the library.
)

commands_dep = declare_dependency(
  link_with: static_library(
    'commands', 'commands.cpp', 'diagnosis.cpp', 'expose.cpp', 'get.cpp', 'info.cpp', 'ls.cpp',
    'machine_facts.cpp', 'node_options.cpp', 'progress.cpp', 'put.cpp', 'serve.cpp', 'stat.cpp',
    'table.cpp', 'target.cpp', 'topo.cpp', 'topo_svg.cpp', 'topo_view.cpp',
    include_directories: tool_includes,
    dependencies: link_deps,
    link_with: [check_library, perf_command_library, perf_library],
    override_options: ['optimization=0'],  # The library moves their bytes.
  ),
  dependencies: measure_dep,
)

farpoint_exe = executable('farpoint', 'main.cpp', dependencies: commands_dep, install: true)

# Both come from the commands' own declarations.
if meson.can_run_host_binaries()
  manual = executable(
    'manual', 'manual.cpp', dependencies: commands_dep, override_options: ['optimization=0'],
  )
  foreach kind, place : {
    'man': ['farpoint.1', get_option('mandir') / 'man1'],
    'bash': ['farpoint.bash', get_option('datadir') / 'bash-completion/completions'],
  }
    custom_target(
      output: place[0], command: [manual, kind], capture: true, install: true, install_dir: place[1],
    )
  endforeach
endif
