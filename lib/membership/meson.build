lib_sources += files(
  'barriers.cpp', 'directory.cpp', 'listing.cpp', 'lookups.cpp', 'membership.cpp', 'name_lease.cpp',
  'names.cpp', 'presence.cpp', 'probing.cpp', 'process.cpp', 'record_publisher.cpp', 'records.cpp',
  'round.cpp', 'store_threads.cpp', 'watch.cpp',
)
