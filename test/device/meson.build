test_depends += [simulated_driver, simulated_nvml]
test_sources += node_fixture + files(
  'driver_test.cpp', 'failure_test.cpp', 'gpu.cpp', 'transfer_test.cpp',
)
