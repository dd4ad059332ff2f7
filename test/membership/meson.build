test_sources += files(
  'cluster_test.cpp', 'directory_test.cpp', 'greeter.cpp', 'limits_test.cpp', 'member.cpp',
  'membership_test.cpp', 'node_test.cpp', 'other_host_test.cpp', 'records_test.cpp',
  'remote_node.cpp', 'scale_test.cpp',
)
test_depends += farpoint_exe
