ucp_sources += files(
  'active.cpp',
  'compat/atomics.cpp',
  'compat/config_tables.cpp',
  'compat/imports.cpp',
  'compat/peer_death.cpp',
  'compat/workarounds.cpp',
  'context.cpp',
  'endpoint.cpp',
  'errors.cpp',
  'lanes.cpp',
  'listener.cpp',
  'memory.cpp',
  'messages.cpp',
  'request.cpp',
  'resources.cpp',
  'rma.cpp',
  'ucx_log.cpp',
  'worker.cpp',
  'worker_state.cpp',
)

# UCX calls back into this library until the process ends, so it must never be unloaded.
ucp_deps += [cpp.find_library('dl'), declare_dependency(link_args: '-Wl,-z,nodelete')]
