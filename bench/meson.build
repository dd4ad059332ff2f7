rendezvous_bench = executable('rendezvous', 'rendezvous.cpp', dependencies: command_line_dep)
global_bench = executable('global', 'global.cpp', dependencies: farpoint_dep)

global_cache_bench = executable('global_cache', 'global_cache.cpp', dependencies: internal_dep)

compare_dep = declare_dependency(
  link_with: static_library(
    'compare', 'bare_socket.cpp', 'compare.cpp', 'contender.cpp', 'many_clients.cpp',
    'memcpy.cpp', 'node_contender.cpp', 'plain_ucp.cpp', 'socket.cpp', 'thin.cpp',
    include_directories: [private_includes, include_directories('../tools')],
    dependencies: [dependency('openssl', version: '>=1.1.1'), spdlog_dep, ucx_dep],
  ),
  dependencies: [measure_dep, ucx_dep],
)

program_paths = [
  '-DFARPOINT_PEER_SCRIPT="@0@"'.format(meson.current_source_dir() / 'peers/peer.py'),
  '-DFARPOINT_UCX_PERFTEST="@0@"'.format(ucx_dep.get_variable('prefix') / 'bin/ucx_perftest'),
]
bench_exe = executable(
  'bench', 'bench.cpp', 'chart.cpp', 'own_threads.cpp', 'programs.cpp', 'rows.cpp', 'serving.cpp',
  cpp_args: program_paths,
  dependencies: compare_dep,
)
gpu_bench = executable(
  'gpu', 'gpu.cpp', 'gpu_contenders.cpp', 'programs.cpp',
  cpp_args: program_paths,
  dependencies: compare_dep,
)
demo_exe = executable('demo', 'demo.cpp', dependencies: [compare_dep, dependency('dl')])

bench_programs = [bench_exe, gpu_bench, farpoint_exe]
if dependency('valgrind', required: false).found()
  bench_programs += executable('instructions', 'instructions.cpp', dependencies: compare_dep)
endif
alias_target('benchmarks', bench_programs)
