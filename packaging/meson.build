install_subdir('../include/farpoint', install_dir: get_option('includedir'))

pkgconfig = import('pkgconfig')
# Given the library's target, Meson would make every user require the development packages of its
# dependencies, which the public headers do not need. So the flags are written out, and variables
# say where the files are, both in an installation and in the build folder (meson-uninstalled/).
foreach name, libraries : {
  'farpoint': ['-L${librarydir}', '-lfarpoint', '-pthread'],
  'farpoint-static': ['${librarydir}/libfarpoint.a', '-Wl,-z,nodelete', lib_deps, ucx_dep, '-ldl'],
}
  pkgconfig.generate(
    name: name,
    description: 'Put, get and flush between processes, over UCX',
    libraries: libraries,
    extra_cflags: '-I${headerdir}',
    variables: {'headerdir': '${includedir}', 'librarydir': '${libdir}'},
    uninstalled_variables: {
      'headerdir': meson.project_source_root() / 'include',
      'librarydir': meson.project_build_root() / 'lib',
    },
  )
endforeach

# The CMake package's paths are relative to its own folder, so that an installation can be moved.
cmake_folder = get_option('libdir') / 'cmake/farpoint'
up = []
foreach part : cmake_folder.split('/')
  up += '..'
endforeach
foreach name : ['farpoint-config.cmake', 'farpoint-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: {
      'VERSION': meson.project_version(),
      'INCLUDES': '/'.join(up) / get_option('includedir'),
    },
    format: 'cmake@',
    install_dir: cmake_folder,
  )
endforeach
