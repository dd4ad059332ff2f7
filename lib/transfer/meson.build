lib_sources += files(
  'progress/callback_thread.cpp', 'progress/event_loop.cpp', 'progress/reactor.cpp',
  'progress/progress_thread.cpp', 'progress/spin.cpp',
  'wire/checksummed_json.cpp', 'wire/descriptor_json.cpp', 'wire/handshake.cpp', 'wire/types.cpp',
  'memory/device_copier.cpp', 'memory/file_access.cpp', 'memory/region.cpp',
  'channel/channel.cpp', 'channel/threaded_connection.cpp',
  'shm/arena.cpp', 'shm/ring_connection.cpp',
  'socket/dial.cpp', 'socket/handshake.cpp', 'socket/listener.cpp', 'socket/output_queue.cpp',
  'socket/ports.cpp', 'socket/secret.cpp', 'socket/socket_connection.cpp', 'socket/socket_plan.cpp',
  'socket/stream.cpp', 'socket/tls_stream.cpp', 'socket/unix_socket.cpp',
  'rail/gpu_location.cpp',
  'rail/link_plan.cpp', 'rail/rail.cpp', 'rail/rail_plan.cpp', 'rail/rail_watch.cpp',
  'context/meters.cpp', 'context/stats_text.cpp',
  'initiator/carried_path.cpp', 'initiator/claims.cpp',
  'initiator/device_path.cpp', 'initiator/direct_path.cpp',
  'initiator/endpoint_order.cpp',
  'initiator/imports.cpp', 'initiator/initiator.cpp', 'initiator/lane_choice.cpp',
  'initiator/lanes.cpp', 'initiator/link.cpp', 'initiator/link_meters.cpp',
  'initiator/operation.cpp', 'initiator/outbox.cpp', 'initiator/packer.cpp',
  'initiator/pipeline.cpp', 'initiator/pipeline_deadlines.cpp', 'initiator/rma_list.cpp',
  'initiator/short_puts.cpp',
  'target/acceptor.cpp', 'target/exports.cpp', 'target/inbox.cpp', 'target/incoming_link.cpp',
  'target/incoming_device.cpp', 'target/incoming_grants.cpp', 'target/incoming_work.cpp',
  'target/grants.cpp',
  'connections.cpp', 'engine.cpp',
)
# The C library's resolv has base64.
lib_deps += [zlib_dep, cpp.find_library('resolv')]
lib_deps += dependency('openssl', version: '>=3.0', include_type: 'system')
