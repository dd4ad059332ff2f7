lib_sources += files(
  'descriptor_fields.cpp', 'handshake.cpp', 'sealed.cpp', 'arena.cpp', 'callbacks.cpp',
  'link_plan.cpp', 'rail_plan.cpp', 'reactor.cpp', 'region.cpp', 'types.cpp',
  'acceptor.cpp', 'carried.cpp', 'channel.cpp', 'direct.cpp', 'engine.cpp', 'exports.cpp',
  'imports.cpp', 'inbox.cpp', 'incoming.cpp', 'incoming_work.cpp',
  'lanes.cpp', 'link.cpp', 'link_meters.cpp', 'link_operations.cpp', 'local_channel.cpp',
  'meters.cpp', 'outbox.cpp', 'packer.cpp', 'rail.cpp', 'rail_watch.cpp', 'scope.cpp', 'stats_text.cpp',
)
# The C library's resolv has base64.
lib_deps += [zlib_dep, cpp.find_library('resolv')]
