# NAME.cpp becomes fuzz_NAME. Its seeds are in corpus/NAME/ and its tokens in NAME.dict, if any.
fuzz_targets = ['matrix_json', 'records', 'wire']

fs = import('fs')
fuzzers = []
foreach name : fuzz_targets
  fuzzer = executable(
    'fuzz_' + name, name + '.cpp', name == 'wire' ? '../transfer/simulation.cpp' : [],
    include_directories: '..',
    cpp_args: '-fsanitize=fuzzer',
    link_args: '-fsanitize=fuzzer',
    dependencies: internal_dep,
  )
  fuzzers += fuzzer

  # libFuzzer's own status for a finding, 77, means "skipped" to Meson.
  args = ['-seed=1', '-runs=200000', '-max_total_time=15', '-timeout=20', '-error_exitcode=1']
  if fs.is_file(name + '.dict')
    args += '-dict=' + meson.current_source_dir() / name + '.dict'
  endif
  if fs.is_dir('corpus' / name)
    args += meson.current_source_dir() / 'corpus' / name
  endif
  test(
    'fuzz ' + name, find_program('run'),
    args: [fuzzer.full_path(), args],
    depends: fuzzer,
    suite: 'fuzz',
    timeout: 120,
    workdir: meson.current_build_dir(),
  )
endforeach
alias_target('fuzzers', fuzzers)
