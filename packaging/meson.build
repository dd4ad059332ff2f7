install_subdir('../include/farpoint', install_dir: get_option('includedir'))

pkgconfig = import('pkgconfig')
description = 'Put, get and flush between processes, over UCX'
# The headers need no other library's, so this one asks for no development package.
pkgconfig.generate(
  name: 'farpoint',
  description: description,
  libraries: ['-L${libdir}', '-lfarpoint', '-pthread'],
)
pkgconfig.generate(
  name: 'farpoint-static',
  description: description,
  libraries: ['${libdir}/libfarpoint.a', '-Wl,-z,nodelete', lib_deps, ucx_dep, '-ldl'],
)

# Relative to the package's own folder, so that an installation can be moved.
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
