
rendezvous_bench = executable('rendezvous', 'rendezvous.cpp', dependencies: command_line_dep)

race_dep = declare_dependency(
  link_with: static_library(
    'race', 'bare_socket.cpp', 'memcpy.cpp', 'plain_ucp.cpp', 'race.cpp',
    include_directories: [private_includes, include_directories('../tools')],
    dependencies: [spdlog_dep, ucx_dep],
  ),
  dependencies: [measure_dep, ucx_dep],
)

bench_exe = executable('bench', 'bench.cpp', dependencies: race_dep)
demo_exe = executable('demo', 'demo.cpp', dependencies: [race_dep, dependency('dl')])

global_bench = executable('global', 'global.cpp', dependencies: farpoint_dep)
