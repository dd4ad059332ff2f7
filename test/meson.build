catch_dep = dependency('catch2', version: '>=2.13', required: get_option('tests'), include_type: 'system')
if not catch_dep.found()
  subdir_done()
endif

subdir('support')
subdir('device/simulator')

# Each folder becomes the executable test_<folder>. Its meson.build adds to `test_sources` and,
# where needed, to `test_deps`, `test_args` (for the compiler) and `test_depends` (other targets).
foreach folder : [
  'base', 'ucp', 'topology', 'rendezvous', 'transfer', 'formats', 'membership', 'node', 'device',
  'faults', 'links', 'global', 'tools',
]
  test_sources = []
  test_deps = folder == 'ucp' ? ucp_deps : []
  test_args = []
  test_depends = []
  subdir(folder)
  if test_sources.length() > 0
    test_exe = executable(
      'test_' + folder, test_sources,
      cpp_args: test_args,
      dependencies: [support_dep, test_deps],
      override_options: ['optimization=0'],
    )
    # No time limit here: each test has its own watchdog.
    test(folder, test_exe, suite: 'catch', depends: test_depends, timeout: 0)
    alias_target('tests-' + folder, test_exe, test_depends)
  endif
endforeach

if get_option('fuzzers')
  subdir('fuzz')
endif
