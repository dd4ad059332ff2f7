test_sources += files(
  'command_test.cpp', 'device_list_test.cpp', 'discovery_test.cpp', 'gid_test.cpp', 'machines.cpp',
  'matrix_test.cpp', 'nccl_test.cpp', 'thread_places_test.cpp',
)
test_depends += farpoint_exe
