test_sources += files(
  'conformance_test.cpp', 'file_test.cpp', 'fork_test.cpp', 'host_name_test.cpp',
  'programs_test.cpp', 'servers_test.cpp', 'timeout_test.cpp', 'tls_test.cpp', 'url_test.cpp',
)
# A plug-in finds register_store in the executable.
test_deps += [dependency('dl'), declare_dependency(link_args: '-rdynamic')]
test_depends += [farpoint_exe, rendezvous_bench, store_examples]

test_depends += executable(
  'left_out', 'left_out.cpp', basic_stores, absent_server,
  dependencies: internal_dep,
  override_options: ['optimization=0'],
)
