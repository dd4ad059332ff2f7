# test/faults and test/global use these too.
node_fixture = files('fixture.cpp', 'helpers.cpp', 'node_process.cpp')

test_sources += node_fixture + files(
  'atomic_test.cpp', 'batch_test.cpp', 'message_test.cpp', 'node_test.cpp', 'request_test.cpp',
  'segment_test.cpp', 'stats_test.cpp', 'transfer_test.cpp',
)
