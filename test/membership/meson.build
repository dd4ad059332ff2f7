test_sources += files(
  'cluster_test.cpp', 'directory_test.cpp', 'member.cpp', 'membership_test.cpp', 'node_test.cpp',
  'records_test.cpp', 'remote_node.cpp',
)
test_depends += farpoint_exe
