lib_sources += files(
  'device_list.cpp', 'devices.cpp', 'gid.cpp', 'location.cpp', 'machine.cpp', 'matrix_json.cpp',
  'ranking.cpp', 'sysfs.cpp', 'topology.cpp',
)
lib_deps += hwloc_dep
