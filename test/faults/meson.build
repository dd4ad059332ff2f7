test_sources += node_fixture + files(
  'chaos_test.cpp', 'death_test.cpp', 'faults.cpp', 'host_test.cpp', 'order_test.cpp', 'rails_test.cpp',
  'scale_test.cpp', 'stall_test.cpp', 'version_test.cpp',
)
