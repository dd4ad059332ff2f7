java_option = java_option.require(
  get_option('b_sanitize') == 'none', error_message: 'a JVM cannot load a sanitized library',
)
javac = find_program('javac', version: '>=17', required: java_option)
if not javac.found()
  subdir_done()
endif

fs = import('fs')
jdk = fs.parent(fs.parent(run_command('realpath', javac.full_path(), check: true).stdout().strip()))
jni_dep = declare_dependency(
  compile_args: ['-isystem' + jdk / 'include', '-isystem' + jdk / 'include/linux'],
)

# The loader finds a copy that the process has already by this name.
jni_soname = 'libfarpoint_jni.so.' + meson.project_version()
jni_folder = get_option('libdir') / 'jni'
java_natives = [
  shared_module(
    'farpoint_loader', 'jni/loader.c',
    c_args: [
      '-DFARPOINT_VERSION="@0@"'.format(meson.project_version()),
      '-DFARPOINT_JNI_SONAME="@0@"'.format(jni_soname),
    ],
    dependencies: [jni_dep, cpp.find_library('dl')],
    install: true,
    install_dir: jni_folder,
  ),
  # Its symbols stay visible, since lib/ucp stands in for some of UCX's.
  shared_library(
    'farpoint_jni', 'jni/endpoint.cpp', 'jni/glue.cpp', 'jni/memory.cpp', 'jni/node.cpp',
    'jni/request.cpp', 'jni/thin.cpp', 'jni/thin_operations.cpp',
    include_directories: public_includes,
    dependencies: [jni_dep, link_deps],
    link_with: libfarpoint.get_static_lib(),
    gnu_symbol_visibility: 'inlineshidden',
    link_args: '-Wl,-soname,' + jni_soname,
    install: true,
    install_dir: jni_folder,
  ),
]

make_jar = [find_program('make_jar.sh'), jdk, '@OUTPUT@']
jar_folder = get_option('datadir') / 'java'
main_sources = meson.current_source_dir() / 'src/main/java'
# It lies apart, or javac would take every folder that it compiles against these for a module.
module_info = files('module/module-info.java')
farpoint_jar = custom_target(
  output: 'farpoint.jar',
  input: [module_info, java_natives],
  depfile: 'farpoint.jar.d',
  command: [make_jar, '.', main_sources, '@INPUT@'],
  build_by_default: true,
  install: true,
  install_dir: jar_folder,
)
make_docs = find_program('make_docs.sh')
custom_target(
  'javadoc',
  output: ['farpoint-sources.jar', 'farpoint-javadoc.jar'],
  input: module_info,
  depfile: 'farpoint-sources.jar.d',
  command: [make_docs, jdk, '@OUTPUT@', main_sources, '@INPUT@'],
  install: true,
  install_dir: jar_folder,
)

junit = []
foreach name : [
  'apiguardian-api', 'junit-jupiter-api', 'junit-jupiter-engine', 'junit-jupiter-params',
  'junit-platform-commons', 'junit-platform-engine', 'junit-platform-launcher', 'opentest4j',
]
  junit += get_option('junit_dir') / name + '.jar'
endforeach
if not tests_option.allowed()
  subdir_done()
elif not fs.exists(junit[1])
  if get_option('tests').enabled() and java_option.enabled()
    error('The Java tests need JUnit 5 (junit5 in Debian); or set junit_dir, or -Djava=disabled')
  endif
  warning('The Java tests are left out: there is no JUnit 5 in ' + get_option('junit_dir'))
  subdir_done()
endif

shuffle = meson.project_source_root() / 'examples/shuffle'
test_classpath = ':'.join([farpoint_jar.full_path()] + junit)
java_test_targets = [
  custom_target(
    output: 'tests.jar',
    depfile: 'tests.jar.d',
    command: [make_jar, test_classpath, meson.current_source_dir() / 'src/test/java'],
    depends: farpoint_jar,
    build_by_default: true,
  ),
  custom_target(
    output: 'shuffle.jar',
    depfile: 'shuffle.jar.d',
    command: [make_jar, farpoint_jar.full_path(), shuffle],
    depends: farpoint_jar,
    build_by_default: true,
  ),
  executable('mapper', '../../examples/shuffle/mapper.cpp', dependencies: farpoint_dep),
]
test(
  'java', find_program('run_tests.sh'),
  args: [jdk, meson.current_build_dir(), test_classpath],
  depends: java_test_targets,
  suite: 'java',
  timeout: 300,
)
alias_target('tests-java', java_test_targets)

executable('tag_peer', 'bench/tag_peer.cpp', dependencies: farpoint_dep, build_by_default: false)
