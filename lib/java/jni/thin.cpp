// The native methods of io.farpoint.ucp.Jni that set up, progress and ask.

#include <poll.h>

#include "port.hpp"

namespace farpoint::java::thin {
namespace {

ucp::SocketAddress socket_address(Reader& in) {
  return {in.text(), static_cast<std::uint16_t>(in.number())};
}

ucp::EndpointOptions endpoint_options(Port& port, jlong id, Reader& in) {
  return {.error_handling = in.flag() ? ucp::ErrorHandling::peer : ucp::ErrorHandling::none,
          .on_error =
              [&port, id](std::error_code error) {
                port.events.push_back({Happened::failed, id, error.value(), 0, 0});
              },
          .name = in.text(),
          .allow_loopback = in.flag(),
          .local_address = in.flag() ? std::optional(socket_address(in)) : std::nullopt,
          .send_client_id = in.flag()};
}

Writer& write(Writer& out, const ucp::SocketAddress& address) {
  return out.text(address.host).number(address.port);
}

}  // namespace

FARPOINT_NATIVE(jbyteArray, ucp_Jni_version) {
  return guarded(env, [&] { return Writer().text(ucp::version()).finish(env); });
}

FARPOINT_NATIVE(jbyteArray, ucp_Jni_resources) {
  return guarded(env, [&] {
    const auto found = ucp::resources();
    Writer out;
    out.number(found.size());
    for (const auto& each : found) out.text(each.transport).text(each.device);
    return out.finish(env);
  });
}

FARPOINT_NATIVE(jlong, ucp_Jni_openContext, jbyteArray fields) {
  return guarded(env, [&] {
    Reader in(env, fields);
    ucp::ContextOptions options{
        .features = {in.flag(), in.flag(), in.flag(), in.flag(), in.flag(), in.flag(), in.flag()},
        .tag_sender_mask = static_cast<ucp::Tag>(in.number()),
        .estimated_endpoints = static_cast<std::size_t>(in.number()),
        .name = in.text()};
    for (ucp::Config* config : {&options.overrides, &options.defaults}) {
      for (auto left = in.number(); left > 0; --left) {
        const std::string name = in.text();
        (*config)[name] = in.text();
      }
    }
    return box(ucp::Context(options));
  });
}

FARPOINT_NATIVE(jboolean, ucp_Jni_supports, jlong context, jint type) {
  return unbox<ucp::Context>(context).supports(static_cast<ucp::MemoryType>(type));
}

FARPOINT_NATIVE(jbyteArray, ucp_Jni_map, jlong context, jobject buffer, jlong offset, jlong size,
                jboolean allocate, jboolean read_only, jint type, jboolean on_demand) {
  return guarded(env, [&] {
    const auto& parent = unbox<ucp::Context>(context);
    const ucp::MemoryOptions options{static_cast<ucp::MemoryType>(type), on_demand != 0};
    const auto bytes = bytes_of(env, buffer, offset, size);
    const ucp::Memory memory = allocate    ? ucp::Memory::allocate(parent, size, options)
                               : read_only ? ucp::Memory::read_only(parent, bytes, options)
                                           : ucp::Memory(parent, bytes, options);
    Writer out;
    out.number(box(memory)).number(memory.address()).number(static_cast<int>(memory.type()));
    return out.finish(env);
  });
}

FARPOINT_NATIVE(jbyteArray, ucp_Jni_pack, jlong memory) {
  return guarded(env, [&] { return to_array(env, unbox<ucp::Memory>(memory).pack()); });
}

FARPOINT_NATIVE(jlong, ucp_Jni_openWorker, jlong context, jbyteArray fields, jobject owner,
                jobject mailbox, jint entries) {
  return guarded(env, [&] {
    Reader in(env, fields);
    ucp::WorkerOptions options{
        .thread_mode = in.flag() ? ucp::ThreadMode::multi : ucp::ThreadMode::serialized,
        .events = {in.flag(), in.flag(), in.flag(), in.flag(), in.flag(), in.flag(), in.flag()},
        .name = in.text(),
        .client_id = static_cast<std::uint64_t>(in.number())};
    for (auto left = in.number(); left > 0; --left) options.cpus.push_back(in.number());
    auto port = std::make_unique<Port>();
    port->owner = env->NewWeakGlobalRef(owner);
    port->on_active = env->GetMethodID(env->GetObjectClass(owner), "deliver", "(IJJZ)V");
    port->mailbox = {reinterpret_cast<Event*>(bytes_of(env, mailbox, 0, 0).data()),
                     static_cast<std::size_t>(entries)};
    port->worker = ucp::Worker(unbox<ucp::Context>(context), options);
    return to_java(port.release());
  });
}

FARPOINT_NATIVE(jbyteArray, ucp_Jni_address, jlong port) {
  return guarded(env, [&] { return to_array(env, from_java<Port>(port).worker.address()); });
}

FARPOINT_NATIVE(jlong, ucp_Jni_maxActiveHeader, jlong port) {
  return static_cast<jlong>(from_java<Port>(port).worker.max_active_header());
}

/// The events put in the mailbox in the upper half, and what UCX did in the lower.
FARPOINT_NATIVE(jlong, ucp_Jni_progress, jlong pointer) {
  Port& port = from_java<Port>(pointer);
  const unsigned work = port.worker.progress();
  std::size_t count = 0;
  for (; !port.events.empty() && count + 1 < port.mailbox.size(); port.events.pop_front()) {
    const Event& event = port.mailbox[++count] = port.events.front();
    if (event.kind == Happened::ended && static_cast<std::size_t>(event.id) < port.slots.size()) {
      port.slots[event.id].receive = {};
    }
  }
  return static_cast<jlong>(count << 32U | work);
}

FARPOINT_NATIVE(jbyteArray, ucp_Jni_refusal, jlong port) {
  return guarded(env, [&] { return Writer().text(from_java<Port>(port).refusal).finish(env); });
}

FARPOINT_NATIVE(jboolean, ucp_Jni_arm, jlong pointer) {
  const Port& port = from_java<Port>(pointer);
  return guarded(env, [&] { return port.events.empty() && port.worker.arm(); });
}

FARPOINT_NATIVE(jint, ucp_Jni_eventFd, jlong port) {
  return guarded(env, [&] { return from_java<Port>(port).worker.event_fd(); });
}

FARPOINT_NATIVE(jboolean, ucp_Jni_sleep, jint descriptor, jlong timeout) {
  const timespec limit{.tv_sec = timeout / std::nano::den, .tv_nsec = timeout % std::nano::den};
  pollfd events{.fd = descriptor, .events = POLLIN, .revents = 0};
  return ppoll(&events, 1, &limit, nullptr) != 0;
}

FARPOINT_NATIVE(void, ucp_Jni_signal, jlong port) {
  guarded(env, [&] { from_java<Port>(port).worker.signal(); });
}

FARPOINT_NATIVE(void, ucp_Jni_fence, jlong port) {
  guarded(env, [&] { from_java<Port>(port).worker.fence(); });
}

/// 0 for a miss; else the claimed message, or 1. Its tag and size are in the mailbox.
FARPOINT_NATIVE(jlong, ucp_Jni_probe, jlong pointer, jlong tag, jlong mask, jboolean claim) {
  return guarded(env, [&]() -> jlong {
    Port& port = from_java<Port>(pointer);
    if (!claim) {
      const auto info = port.worker.probe(tag, mask);
      if (info) port.mailbox[0] = ended(0, 0, *info);
      return info ? 1 : 0;
    }
    auto message = port.worker.claim(tag, mask);
    if (!message) return 0;
    port.mailbox[0] = ended(0, 0, message->info());
    return box(std::move(*message));
  });
}

FARPOINT_NATIVE(void, ucp_Jni_handleActive, jlong pointer, jint id) {
  guarded(env, [&] {
    Port& port = from_java<Port>(pointer);
    port.worker.on_active_message(id, [&port, id](ucp::ActiveMessage& message) {
      JNIEnv* current = attached();
      jobject owner = current->NewLocalRef(port.owner);
      if (owner == nullptr) return;
      current->CallVoidMethod(owner, port.on_active, id, reinterpret_cast<jlong>(&message),
                              static_cast<jlong>(message.size()),
                              static_cast<jboolean>(message.rendezvous()));
      if (current->ExceptionCheck()) current->ExceptionDescribe();
      current->DeleteLocalRef(owner);
    });
  });
}

FARPOINT_NATIVE(jbyteArray, ucp_Jni_activeHeader, jlong message) {
  return to_array(env, active(message).header());
}

/// What owns the kept message, and then that.
FARPOINT_NATIVE(jbyteArray, ucp_Jni_keepActive, jlong message) {
  return guarded(env, [&] {
    auto kept = active(message).keep();
    const auto pointer = reinterpret_cast<std::uintptr_t>(kept.get());
    return Writer().number(box(std::move(kept))).number(pointer).finish(env);
  });
}

FARPOINT_NATIVE(jbyteArray, ucp_Jni_socketAddresses, jlong endpoint) {
  return guarded(env, [&]() -> jbyteArray {
    const auto both = unbox<ucp::Endpoint>(endpoint).socket_addresses();
    Writer out;
    return both ? write(write(out, both->local), both->remote).finish(env) : nullptr;
  });
}

FARPOINT_NATIVE(jlong, ucp_Jni_connect, jlong pointer, jlong id, jbyteArray fields,
                jbyteArray address, jlong client) {
  return guarded(env, [&] {
    Port& port = from_java<Port>(pointer);
    Reader in(env, fields);
    const ucp::EndpointOptions options = endpoint_options(port, id, in);
    if (client != 0) return box(unbox<ucp::ConnectionRequest>(client).accept(options));
    if (address == nullptr) return box(ucp::Endpoint(port.worker, socket_address(in), options));
    const std::string bytes = text_of(env, address);
    return box(ucp::Endpoint(port.worker, std::as_bytes(std::span(bytes)), options));
  });
}

FARPOINT_NATIVE(jbyteArray, ucp_Jni_listen, jlong pointer, jlong id, jbyteArray fields) {
  return guarded(env, [&] {
    Port& port = from_java<Port>(pointer);
    Reader in(env, fields);
    const ucp::Listener listener(port.worker, socket_address(in),
                                 [&port, id](ucp::ConnectionRequest client) {
                                   port.clients.push_back(std::move(client));
                                   port.events.push_back({Happened::client, id, 0, 0, 0});
                                 });
    return write(Writer().number(box(listener)), listener.address()).finish(env);
  });
}

FARPOINT_NATIVE(void, ucp_Jni_closeListener, jlong listener) {
  unbox<ucp::Listener>(listener).close();
}

FARPOINT_NATIVE(jbyteArray, ucp_Jni_nextClient, jlong port) {
  return guarded(env, [&] {
    auto& clients = from_java<Port>(port).clients;
    const jlong boxed = box(std::move(clients.front()));
    clients.pop_front();
    const auto& client = unbox<ucp::ConnectionRequest>(boxed);
    return write(Writer().number(boxed), client.client()).number(client.client_id()).finish(env);
  });
}

FARPOINT_NATIVE(jint, ucp_Jni_status, jlong endpoint) {
  return unbox<ucp::Endpoint>(endpoint).status().error().value();
}

FARPOINT_NATIVE(jbyteArray, ucp_Jni_transports, jlong endpoint) {
  return guarded(env, [&] {
    const auto names = unbox<ucp::Endpoint>(endpoint).transports();
    Writer out;
    out.number(names.size());
    for (const auto& name : names) out.text(name);
    return out.finish(env);
  });
}

FARPOINT_NATIVE(jlong, ucp_Jni_unpack, jlong endpoint, jbyteArray packed, jlong address,
                jlong size) {
  return guarded(env, [&] {
    const std::string bytes = text_of(env, packed);
    const ucp::RemoteRange range{static_cast<std::uint64_t>(address),
                                 static_cast<std::uint64_t>(size)};
    return box(unbox<ucp::Endpoint>(endpoint).unpack(std::as_bytes(std::span(bytes)), range));
  });
}

}  // namespace farpoint::java::thin
