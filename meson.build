project(
  'farpoint', 'cpp', 'c',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'optimization=2', 'warning_level=2'],
)

cpp = meson.get_compiler('cpp')
if cpp.get_id() == 'gcc'
  # These warnings are false alarms. The first two come from inside std::optional and std::string
  # when optimising. The last comes in a unity build, where every source file looks like a header.
  add_project_arguments(
    '-Wno-maybe-uninitialized', '-Wno-restrict', '-Wno-subobject-linkage', language: 'cpp',
  )
endif
if meson.is_unity()
  # Keeps the build folder out of __FILE__, so that the compiler cache serves other build folders.
  add_project_arguments(
    '-fmacro-prefix-map=@0@/../='.format(meson.project_build_root()), language: 'cpp',
  )
endif

threads_dep = dependency('threads')
ucx_dep = dependency('ucx', version: '>=1.13', include_type: 'system')
hwloc_dep = dependency('hwloc', version: '>=2.1', include_type: 'system')
expat_dep = dependency('expat', include_type: 'system')
spdlog_dep = dependency('spdlog', include_type: 'system')
json_dep = dependency('nlohmann_json', include_type: 'system')
zlib_dep = dependency('zlib')

# As a subproject, Farpoint builds its tests and Java bindings only if it is asked to.
tests_option = get_option('tests').disable_auto_if(meson.is_subproject())
java_option = get_option('java').disable_auto_if(meson.is_subproject())

public_includes = include_directories('include')
private_includes = include_directories('include', 'lib')

subdir('lib')
subdir('lib/java')
subdir('tools')
subdir('lib/python')
subdir('packaging')
if tests_option.allowed()
  subdir('examples')
  subdir('bench')
  subdir('test')
  subdir('lib/python/tests')
endif
