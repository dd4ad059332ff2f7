# This folder of the build is the whole package, so PYTHONPATH=build/lib/python finds it.

package_files = [
  '__init__.py', '__main__.py', '_arrays.py', '_async.py', '_batch.py', '_endpoint.py', '_errors.py',
  '_failover.py', '_layout.py', '_native.pyi', '_node.py', '_queue.py', '_runtime.py', '_segment.py',
  '_values.py', 'py.typed',
]
package_folder = python.get_install_dir() / 'farpoint'
python.install_sources(package_files, subdir: 'farpoint', install_tag: 'python-runtime')

package_targets = []
foreach file : package_files
  package_targets += import('fs').copyfile(file)
endforeach

# One module serves Python 3.10 and all later versions: it keeps to the stable ABI, and takes
# nanobind's run-time part from the package nanobind-backend.
package_targets += shared_module(
  '_native', '../native/buffers.cpp', '../native/node.cpp', '../native/request.cpp',
  '../native/runtime.cpp', '../native/transfers.cpp',
  name_prefix: '',
  name_suffix: 'abi3.so',
  cpp_args: [
    '-DPy_LIMITED_API=0x030A0000', '-DNB_BACKEND_MODULE=nanobind_backend',
    '-DNB_BACKEND_PYPI=nanobind-backend', '-isystem' + nanobind_includes,
    '-isystem' + python.get_path('include'), '-fno-strict-aliasing',
  ],
  include_directories: public_includes,
  dependencies: link_deps,
  link_with: libfarpoint.get_static_lib(),
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / '../native/exports.map',
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: package_folder,
  install_tag: 'python-runtime',
)

package_targets += custom_target(
  input: farpoint_exe,
  output: 'farpoint',
  command: ['cp', '@INPUT@', '@OUTPUT@'],
  install: true,
  install_dir: package_folder,
  install_tag: 'python-runtime',
)
alias_target('python', package_targets)
