test_sources += files(
  'check_test.cpp', 'command_test.cpp', 'network_test.cpp', 'operate_test.cpp', 'perf_test.cpp',
  'perf_batch_test.cpp', 'perf_uct_test.cpp', 'programs_test.cpp',
)
test_deps += [commands_dep, json_dep]
faulty_socket = shared_module('faulty_socket', 'faulty_socket.cpp')
test_depends += [bench_programs, demo_exe, node_examples, faulty_socket, simulated_nvml]
