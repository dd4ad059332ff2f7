if get_option('python') == ''
  subdir_done()
endif

test(
  'python', python,
  args: ['-m', 'pytest', '-q', '-p', 'no:cacheprovider', '--ignore=models'],
  env: {
    'PYTHONPATH': meson.project_build_root() / 'lib/python',
    'FARPOINT_TEST_SIMULATOR': meson.project_build_root() / 'test/device/simulator',
  },
  workdir: meson.current_source_dir(),
  depends: [package_targets, simulated_nvml],
  suite: 'python',
  timeout: 600,
)
alias_target('tests-python', package_targets, simulated_nvml)
