ucp_sources += files(
  'active.cpp',
  'context.cpp',
  'cpu_atomics.cpp',
  'endpoint.cpp',
  'errors.cpp',
  'guest.cpp',
  'lanes.cpp',
  'listener.cpp',
  'memory.cpp',
  'messages.cpp',
  'request.cpp',
  'resources.cpp',
  'rma.cpp',
  'settings.cpp',
  'stand_ins.cpp',
  'worker.cpp',
  'worker_state.cpp',
)

# UCX keeps our log handler until the process ends, so the library must never be unloaded.
ucp_deps += [cpp.find_library('dl'), declare_dependency(link_args: '-Wl,-z,nodelete')]
