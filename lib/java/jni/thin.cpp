// The native methods of io.farpoint.ucp.Jni that create, progress and query objects.

#include <linux/membarrier.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "worker_state.hpp"

namespace farpoint::java::thin {
namespace {

ucp::SocketAddress socket_address(Reader& in) {
  return {in.text(), static_cast<std::uint16_t>(in.number())};
}

Fields encode(const ucp::SocketAddress& address) { return Fields(address.host, address.port); }

Fields encode(const ucp::Memory& memory) {
  return Fields(box(memory), memory.address(), memory.bytes().size(), memory.type());
}

/// See BiasedLock.java.
void add_membarrier(const Natives& natives) {
  natives.add("enableMembarrier", [] {
    return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0) == 0;
  });
  natives.add("membarrier", [] {
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0) != 0) {
      throw std::system_error(errno, std::generic_category(),
                              "cannot take a worker over from another thread: membarrier");
    }
  });
}

void add_context(const Natives& natives) {
  natives.add("version", [] { return Fields(ucp::version()); });
  natives.add("resources", [] {
    return Fields::list(ucp::resources(),
                        [](auto& each) { return Fields(each.transport, each.device); });
  });
  natives.add("openContext", [](Reader in) {
    ucp::ContextOptions options{.features = {in.flag(), in.flag(), in.flag(), in.flag(), in.flag(),
                                             in.flag(), in.flag(), in.flag()},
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
  natives.add("supports", [](ucp::Context& context, jint type) {
    return context.supports(static_cast<ucp::MemoryType>(type));
  });
  natives.add("map", [](ucp::Context& context, Buffer buffer, jlong offset, jlong size,
                        bool allocate, bool read_only, jint type, bool on_demand) {
    const ucp::MemoryOptions options{static_cast<ucp::MemoryType>(type), on_demand};
    const auto bytes = buffer.bytes(offset, size);
    const ucp::Memory memory = allocate    ? ucp::Memory::allocate(context, size, options)
                               : read_only ? ucp::Memory::read_only(context, bytes, options)
                                           : ucp::Memory(context, bytes, options);
    return Fields(encode(memory), false);
  });
  natives.add("importHandle", [](ucp::Context& context, ByteArray handle) {
    return Fields(encode(ucp::Memory::import_handle(context, handle.bytes())), true);
  });
  natives.add("exportHandle", [](ucp::Memory& memory) { return memory.export_handle(); });
  natives.add("pack", [](ucp::Memory& memory) { return memory.pack(); });
}

void add_worker(const Natives& natives) {
  natives.add("openWorker", [](ucp::Context& context, Reader in, jobject owner, Buffer events,
                               std::size_t entries) {
    ucp::WorkerOptions options{
        .thread_mode = in.flag() ? ucp::ThreadMode::multi : ucp::ThreadMode::serialized,
        .events = {in.flag(), in.flag(), in.flag(), in.flag(), in.flag(), in.flag(), in.flag()},
        .name = in.text(),
        .client_id = static_cast<std::uint64_t>(in.number())};
    for (auto left = in.number(); left > 0; --left) options.cpus.push_back(in.number());
    JNIEnv* env = attached();
    auto state = std::make_unique<WorkerState>();
    state->owner = env->NewWeakGlobalRef(owner);
    state->on_active = env->GetMethodID(env->GetObjectClass(owner), "deliver", "(IJJZ)V");
    state->shared_events = {reinterpret_cast<Event*>(events.address), entries};
    if (!context.supports(ucp::MemoryType::cuda) && !context.supports(ucp::MemoryType::rocm))
      state->buffer_type = ucp::MemoryType::host;
    state->worker = ucp::Worker(context, options);
    return state.release()->handle();
  });
  natives.add("address", [](WorkerState& state) { return state.worker.address(); });
  natives.add("maxActiveHeader",
              [](WorkerState& state) { return state.worker.max_active_header(); });
  // The result has the number of new events in its upper half, and UCX's count in its lower half.
  natives.add("progress", [](WorkerState& state, jint rounds) {
    unsigned work = state.worker.progress();
    while (work == 0 && --rounds > 0 && !state.has_news()) work = state.worker.progress();
    return state.share_events() << 32U | work;
  });
  natives.add("lastError", [](WorkerState& state) { return Fields(state.last_error); });
  natives.add("arm", [](WorkerState& state) { return !state.has_news() && state.worker.arm(); });
  natives.add("eventFd", [](WorkerState& state) { return state.worker.event_fd(); });
  natives.add("sleep", [](jint descriptor, jlong timeout) {
    const timespec limit{.tv_sec = timeout / std::nano::den, .tv_nsec = timeout % std::nano::den};
    pollfd events{.fd = descriptor, .events = POLLIN, .revents = 0};
    return ppoll(&events, 1, &limit, nullptr) != 0;
  });
  natives.add("signal", [](WorkerState& state) { state.worker.signal(); });
  natives.add("fence", [](WorkerState& state) { state.worker.fence(); });
  natives.add("probe", [](WorkerState& state, jlong tag, jlong mask) {
    const auto info = state.worker.probe(tag, mask);
    if (info) state.report_now(*info);
    return info.has_value();
  });
  natives.add("claim", [](WorkerState& state, jlong tag, jlong mask) {
    auto message = state.worker.claim(tag, mask);
    if (message) state.report_now(message->info());
    return message ? box(std::move(*message)) : 0;
  });
  natives.add("handleActive", [](WorkerState& state, jint id) {
    state.worker.on_active_message(id, [&state, id](ucp::ActiveMessage& message) {
      JNIEnv* env = attached();
      jobject owner = env->NewLocalRef(state.owner);
      if (owner == nullptr) return;
      env->CallVoidMethod(owner, state.on_active, id, reinterpret_cast<jlong>(&message),
                          static_cast<jlong>(message.size()),
                          static_cast<jboolean>(message.rendezvous()));
      if (env->ExceptionCheck()) env->ExceptionDescribe();
      env->DeleteLocalRef(owner);
    });
  });
  natives.add("activeHeader", [](jlong message) { return active(message).header(); });
  natives.add("keepActive", [](jlong message) {
    auto kept = active(message).keep();
    const auto pointer = reinterpret_cast<std::uintptr_t>(kept.get());
    return Fields(box(std::move(kept)), pointer);
  });
  // This returns the id of the newest Reply for the message's connection, or 0.
  natives.add("findReply", [](WorkerState& state, jlong message) {
    const auto known = std::ranges::find(state.replies.rbegin(), state.replies.rend(),
                                         active(message).reply_endpoint(), &Reply::endpoint);
    return known != state.replies.rend() ? (*known)->id : 0;
  });
  natives.add("openReply", [](WorkerState& state, jlong message, jlong id) {
    return (new Reply(state.replies, active(message).reply_endpoint(), id))->handle();
  });
  natives.add("replyStatus", [](Reply& reply) { return reply.endpoint.status().error().value(); });
}

void add_connections(const Natives& natives) {
  natives.add(
      "connect", [](WorkerState& state, jlong id, Reader in, ByteArray address, jlong client) {
        const auto on_error = [&state, id](std::error_code error) {
          state.events.push_back({Event::endpoint_failed, id, error.value()});
        };
        const ucp::EndpointOptions options{
            .error_handling = in.flag() ? ucp::ErrorHandling::peer : ucp::ErrorHandling::none,
            .on_error = on_error,
            .name = in.text(),
            .allow_loopback = in.flag(),
            .local_address = in.flag() ? std::optional(socket_address(in)) : std::nullopt,
            .send_client_id = in.flag()};
        if (client != 0)
          return box(unbox<ucp::ConnectionRequest>(client).accept_on(state.worker, options));
        if (address.is_null) return box(ucp::Endpoint(state.worker, socket_address(in), options));
        return box(ucp::Endpoint(state.worker, address.bytes(), options));
      });
  natives.add("listen", [](WorkerState& state, jlong id, Reader in) {
    const auto on_client = [&state, id](ucp::ConnectionRequest client) {
      state.clients.push_back(std::move(client));
      state.events.push_back({Event::client_arrived, id});
    };
    const ucp::Listener listener(state.worker, socket_address(in), on_client);
    return Fields(box(listener), encode(listener.address()));
  });
  natives.add("closeListener", [](ucp::Listener& listener) { listener.close(); });
  natives.add("nextClient", [](WorkerState& state) {
    const jlong boxed = box(std::move(state.clients.front()));
    state.clients.pop_front();
    const auto& client = unbox<ucp::ConnectionRequest>(boxed);
    return Fields(boxed, encode(client.client()), client.client_id());
  });
  natives.add("socketAddresses", [](ucp::Endpoint& ep) {
    const auto both = ep.socket_addresses();
    return both ? Fields(true, encode(both->local), encode(both->remote)) : Fields(false);
  });
  natives.add("status", [](ucp::Endpoint& ep) { return ep.status().error().value(); });
  natives.add("transports",
              [](ucp::Endpoint& ep) { return Fields::list(ep.transports(), std::identity()); });
  natives.add("unpack",
              [](ucp::Endpoint& ep, ByteArray key, std::uint64_t address, std::uint64_t size) {
                return box(ep.unpack(key.bytes(), {address, size}));
              });
  // This returns a ByteBuffer over the key's range, or null unless that is mapped host memory.
  natives.add("mapping", [](WorkerState& state, ucp::RemoteKey& key) -> jobject {
    if (state.buffer_type != ucp::MemoryType::host) return nullptr;
    const ucp::RemoteRange range = key.range();
    std::byte* const first = key.local_pointer(range.address);
    if (first == nullptr) return nullptr;
    return attached()->NewDirectByteBuffer(first, static_cast<jlong>(range.size));
  });
}

}  // namespace
}  // namespace farpoint::java::thin

void farpoint::java::add_thin_natives(JNIEnv* env) {
  const Natives natives(env, "io/farpoint/ucp/Jni");
  thin::add_membarrier(natives);
  thin::add_context(natives);
  thin::add_worker(natives);
  thin::add_connections(natives);
  thin::add_operations(natives);
}
