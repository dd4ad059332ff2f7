test_sources += node_fixture + files(
  '../faults/faults.cpp', 'hosts.cpp', 'mocks.cpp',
  'address_test.cpp', 'admission_test.cpp', 'connection_test.cpp', 'descriptor_test.cpp',
  'encrypt_test.cpp', 'incarnation_test.cpp', 'load_order_test.cpp', 'network_test.cpp',
  'no_store_test.cpp',
)
test_depends += executable(
  'shared_owner', 'shared_owner.cpp',
  dependencies: farpoint_dep,
  override_options: ['optimization=0'],
)
