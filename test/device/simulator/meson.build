# Its callers declare the driver's functions with types of their own.
simulator_args = cpp.get_supported_arguments('-fno-sanitize=function')

simulated_driver = shared_library(
  'cuda', files('contexts.cpp', 'memory.cpp', 'streams.cpp'),
  cpp_args: simulator_args,
  dependencies: threads_dep,
  soversion: '1',
)
simulated_runtime = shared_library(
  'cudart', files('runtime.cpp'),
  cpp_args: simulator_args,
  link_with: simulated_driver,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'runtime.map',
  link_depends: 'runtime.map',
  soversion: '11.0',
)
# UCX's CUDA module needs this name too. Building it builds the whole simulator.
simulated_nvml = custom_target(
  output: 'libnvidia-ml.so.1',
  command: ['ln', '-sf', 'libcuda.so.1', '@OUTPUT@'],
  depends: [simulated_driver, simulated_runtime],
  build_by_default: true,
)
