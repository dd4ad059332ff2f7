test_sources += node_fixture + files(
  'chaos_test.cpp', 'death_test.cpp', 'exhaustion_test.cpp', 'faults.cpp', 'file_test.cpp',
  'fork_test.cpp', 'host_test.cpp', 'mischief.cpp', 'order_test.cpp', 'rails.cpp',
  'rdma_rails_test.cpp', 'scale_test.cpp', 'stall_test.cpp', 'tcp_rails_test.cpp',
  'version_test.cpp',
)
test_depends += simulated_driver
