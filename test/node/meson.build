# test/faults and test/global use these too.
node_fixture = files('fixture.cpp', 'helpers.cpp', 'node_process.cpp')

test_sources += node_fixture + files(
  'atomic_test.cpp', 'batch_test.cpp', 'cancel_test.cpp', 'grant_test.cpp',
  'region_test.cpp', 'close_test.cpp', 'message_test.cpp',
  'node_test.cpp', 'presence_test.cpp', 'queue_test.cpp',
  'request_test.cpp', 'segment_test.cpp', 'stats_test.cpp', 'threads_test.cpp', 'transfer_test.cpp',
)
