lib_sources += files(
  'address_cache.cpp', 'barriers.cpp', 'dial_requests.cpp', 'directory.cpp', 'listing.cpp',
  'lookups.cpp', 'membership.cpp', 'name_lease.cpp', 'names.cpp', 'presence.cpp', 'probe.cpp',
  'probe_schedule.cpp', 'process.cpp', 'record_publisher.cpp', 'records.cpp', 'round.cpp',
  'store_threads.cpp', 'watch.cpp',
)
