if get_option('python') == ''
  subdir_done()
endif

python = import('python').find_installation(get_option('python'), modules: ['nanobind'], pure: false)
nanobind_includes = run_command(python, '-m', 'nanobind', '--include_dir', check: true).stdout().strip()
subdir('farpoint')
