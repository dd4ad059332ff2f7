// The native methods of io.farpoint.ucp.Jni that create, progress and query objects.

#include <poll.h>

#include "worker_state.hpp"

namespace farpoint::java::thin {
namespace {

ucp::SocketAddress socket_address(Reader& in) {
  return {in.text(), static_cast<std::uint16_t>(in.number())};
}

Fields encode(const ucp::SocketAddress& address) { return Fields(address.host, address.port); }

void add_context(const Natives& natives) {
  natives.add("version", [] { return Fields(ucp::version()); });
  natives.add("resources", [] {
    return Fields::list(ucp::resources(),
                        [](auto& each) { return Fields(each.transport, each.device); });
  });
  natives.add("openContext", [](Reader in) {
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
    return Fields(box(memory), memory.address(), memory.type());
  });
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
    state->worker = ucp::Worker(context, options);
    return state.release()->handle();
  });
  natives.add("address", [](WorkerState& state) { return state.worker.address(); });
  natives.add("maxActiveHeader",
              [](WorkerState& state) { return state.worker.max_active_header(); });
  // The result has the number of new events in its upper half, and UCX's count in its lower half.
  natives.add("progress", [](WorkerState& state) {
    const unsigned work = state.worker.progress();
    std::size_t count = 0;
    for (; !state.events.empty() && count + 1 < state.shared_events.size();
         state.events.pop_front()) {
      const Event& event = state.shared_events[++count] = state.events.front();
      if (event.kind == Event::completed && event.id < std::ssize(state.slots))
        state.slots[event.id].receive = {};
    }
    return count << 32U | work;
  });
  natives.add("lastError", [](WorkerState& state) { return Fields(state.last_error); });
  natives.add("arm", [](WorkerState& state) { return state.events.empty() && state.worker.arm(); });
  natives.add("eventFd", [](WorkerState& state) { return state.worker.event_fd(); });
  natives.add("sleep", [](jint descriptor, jlong timeout) {
    const timespec limit{.tv_sec = timeout / std::nano::den, .tv_nsec = timeout % std::nano::den};
    pollfd events{.fd = descriptor, .events = POLLIN, .revents = 0};
    return ppoll(&events, 1, &limit, nullptr) != 0;
  });
  natives.add("signal", [](WorkerState& state) { state.worker.signal(); });
  natives.add("fence", [](WorkerState& state) { state.worker.fence(); });
  // These two leave the message's tag and size in the first shared event.
  natives.add("probe", [](WorkerState& state, jlong tag, jlong mask) {
    const auto info = state.worker.probe(tag, mask);
    if (info) state.shared_events[0] = completion(0, 0, *info);
    return info.has_value();
  });
  natives.add("claim", [](WorkerState& state, jlong tag, jlong mask) {
    auto message = state.worker.claim(tag, mask);
    if (message) state.shared_events[0] = completion(0, 0, message->info());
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
        if (client != 0) return box(unbox<ucp::ConnectionRequest>(client).accept(options));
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
}

}  // namespace
}  // namespace farpoint::java::thin

void farpoint::java::add_thin_natives(JNIEnv* env) {
  const Natives natives(env, "io/farpoint/ucp/Jni");
  thin::add_context(natives);
  thin::add_worker(natives);
  thin::add_connections(natives);
  thin::add_operations(natives);
}
