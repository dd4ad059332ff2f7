test_sources += files('command_test.cpp', 'programs_test.cpp')
test_deps += measure_dep
test_depends += [farpoint_exe, bench_exe, demo_exe, node_examples]
