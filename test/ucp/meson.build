test_sources += files(
  'allocations.cpp',
  'connection_test.cpp',
  'context_test.cpp',
  'device_test.cpp',
  'error_modes_test.cpp',
  'fork_test.cpp',
  'host_process_test.cpp',
  'kill_test.cpp',
  'listener_test.cpp',
  'message_test.cpp',
  'registered_test.cpp',
  'reply_test.cpp',
  'rma_test.cpp',
  'sender_death_test.cpp',
  'session.cpp',
  'worker_test.cpp',
)
test_depends += executable('plain_peer', 'plain_peer.c', dependencies: ucx_dep)
test_depends += simulated_nvml
