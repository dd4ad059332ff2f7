lib_sources += files(
  'batch.cpp', 'checks.cpp', 'completions.cpp', 'connector.cpp', 'core.cpp', 'endpoint.cpp',
  'failover.cpp', 'grant.cpp', 'memory.cpp', 'node.cpp', 'pages.cpp', 'pending_connect.cpp',
  'queue.cpp', 'remote_segment.cpp', 'segment.cpp', 'settings.cpp', 'stats.cpp',
)
