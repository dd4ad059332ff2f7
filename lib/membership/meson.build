lib_sources += files(
  'address_cache.cpp', 'arrivals.cpp', 'barriers.cpp', 'dial_requests.cpp', 'directory.cpp',
  'listing.cpp', 'lookups.cpp', 'membership.cpp', 'mirror.cpp', 'name_lease.cpp', 'names.cpp',
  'outcomes.cpp', 'presence.cpp', 'probe.cpp', 'probe_schedule.cpp', 'process.cpp',
  'record_publisher.cpp', 'records.cpp', 'round.cpp', 'store_threads.cpp', 'watch.cpp',
)
