lib_sources += files(
  'batch.cpp', 'checks.cpp', 'connector.cpp', 'core.cpp', 'endpoint.cpp', 'failover.cpp',
  'node.cpp', 'pending_connect.cpp', 'remote_segment.cpp', 'segment.cpp', 'settings.cpp', 'stats.cpp',
)
