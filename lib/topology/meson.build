lib_sources += files(
  'device_list.cpp', 'devices.cpp', 'gid.cpp', 'gid_subnets.cpp', 'location.cpp', 'machine.cpp',
  'matrix_json.cpp', 'nccl_places.cpp', 'nccl_xml.cpp', 'ranking.cpp', 'sysfs.cpp',
  'thread_places.cpp', 'topology.cpp',
)
lib_deps += [hwloc_dep, expat_dep]
