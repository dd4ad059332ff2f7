test_sources += files(
  'command_test.cpp', 'network_test.cpp', 'operate_test.cpp', 'perf_test.cpp', 'programs_test.cpp',
)
test_deps += [commands_dep, json_dep]
test_depends += [bench_programs, demo_exe, node_examples]
