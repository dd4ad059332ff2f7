lib_sources += files(
  'names.cpp', 'barriers.cpp', 'crew.cpp', 'directory.cpp', 'keeper.cpp', 'listing.cpp',
  'lookups.cpp', 'membership.cpp', 'patrol.cpp', 'presence.cpp', 'process.cpp', 'records.cpp',
  'round.cpp', 'tenure.cpp', 'watch.cpp',
)
