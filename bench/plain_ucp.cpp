// This baseline uses only UCP's C API, so that no code of Farpoint's affects its speed.

#include <ucp/api/ucp.h>

#include <cstdlib>

#include "base/format.hpp"
#include "contenders.hpp"

namespace farpoint::tools {
namespace {

void require(ucs_status_t status, std::string_view call) {
  if (status == UCS_OK) return;
  throw make_error(errc::io_error, "plain UCP: {}: {}", call, ucs_status_string(status));
}

constexpr ucp_request_param_t plain{};

template <class Handle>
using OwnedHandle = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

/// Sets UCX variables for a scope. Only the environment names transport settings in the same way in
/// all versions of UCX.
class ScopedSettings {
 public:
  explicit ScopedSettings(const UcxSettings& settings) {
    for (const auto& [key, value] : settings) {
      const std::string name = "UCX_" + key;
      previous_[name] = environment(name.c_str());
      setenv(name.c_str(), value.c_str(), 1);
    }
  }
  ScopedSettings(const ScopedSettings&) = delete;
  ScopedSettings& operator=(const ScopedSettings&) = delete;
  ~ScopedSettings() {
    for (const auto& [name, value] : previous_)
      value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1);
  }

 private:
  UcxSettings previous_;
};

/// One side's context, worker and registered memory.
class UcpResources {
 public:
  /// UCX allocates the memory when `address` is null, which lets it use its fastest transports.
  UcpResources(Operation operation, const UcxSettings& settings, void* address, std::size_t size) {
    const ScopedSettings environment(settings);
    ucp_config_t* config = nullptr;
    require(ucp_config_read(nullptr, nullptr, &config), "ucp_config_read");
    const OwnedHandle<ucp_config_t*> owned_config(config, ucp_config_release);
    require(ucp_config_modify(config, "NET_DEVICES", "lo"), "NET_DEVICES");

    ucp_params_t features{};
    features.field_mask = UCP_PARAM_FIELD_FEATURES;
    features.features = UCP_FEATURE_RMA;
    if (operation == Operation::tag_and_back) features.features |= UCP_FEATURE_TAG;
    if (operation == Operation::fetch_add) features.features |= UCP_FEATURE_AMO64;
    ucp_context_h context = nullptr;
    require(ucp_init(&features, config, &context), "ucp_init");
    context_ = {context, ucp_cleanup};

    ucp_mem_map_params_t range{};
    range.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                       UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    range.address = address;
    range.length = size;
    range.flags = address == nullptr ? UCP_MEM_MAP_ALLOCATE : 0;
    ucp_mem_h memory = nullptr;
    require(ucp_mem_map(context, &range, &memory), "ucp_mem_map");
    memory_ = {memory, [context](ucp_mem_h mapped) { ucp_mem_unmap(context, mapped); }};
    ucp_mem_attr_t mapped{};
    mapped.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
    require(ucp_mem_query(memory, &mapped), "ucp_mem_query");
    bytes_ = {static_cast<std::byte*>(mapped.address), size};

    ucp_worker_params_t threading{};
    threading.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    threading.thread_mode = UCS_THREAD_MODE_SINGLE;
    ucp_worker_h worker = nullptr;
    require(ucp_worker_create(context, &threading, &worker), "ucp_worker_create");
    worker_ = {worker, ucp_worker_destroy};
  }

  ucp_worker_h worker() const { return worker_.get(); }
  ucp_mem_h memory() const { return memory_.get(); }
  std::span<std::byte> bytes() const { return bytes_; }

  std::string worker_address() const {
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    require(ucp_worker_get_address(worker(), &address, &size), "ucp_worker_get_address");
    std::string packed(reinterpret_cast<const char*>(address), size);
    ucp_worker_release_address(worker(), address);
    return packed;
  }

  std::string packed_key() const {
    void* key = nullptr;
    std::size_t size = 0;
    require(ucp_rkey_pack(context_.get(), memory(), &key, &size), "ucp_rkey_pack");
    std::string packed(static_cast<const char*>(key), size);
    ucp_rkey_buffer_release(key);
    return packed;
  }

  OwnedHandle<ucp_ep_h> connect(const std::string& address) const {
    ucp_ep_params_t peer{};
    peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER;
    peer.address = reinterpret_cast<const ucp_address_t*>(address.data());
    peer.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    peer.err_handler.cb = [](void*, ucp_ep_h, ucs_status_t) {};  // The flush reports the error.
    ucp_ep_h endpoint = nullptr;
    require(ucp_ep_create(worker(), &peer, &endpoint), "ucp_ep_create");
    return {endpoint, [this](ucp_ep_h open) {
              ucp_request_param_t force{};
              force.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
              force.flags = UCP_EP_CLOSE_FLAG_FORCE;
              wait(ucp_ep_close_nbx(open, &force));
            }};
  }

  void send(ucp_ep_h endpoint) const {
    require(wait(ucp_tag_send_nbx(endpoint, bytes_.data(), bytes_.size(), 1, &plain)),
            "ucp_tag_send_nbx");
  }
  ucs_status_ptr_t receive() const {
    return ucp_tag_recv_nbx(worker(), bytes_.data(), bytes_.size(), 1, ~ucp_tag_t{0}, &plain);
  }

  ucs_status_t wait(ucs_status_ptr_t request) const {
    if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
    ucs_status_t status = UCS_INPROGRESS;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
      ucp_worker_progress(worker());
    }
    ucp_request_free(request);
    return status;
  }

 private:
  OwnedHandle<ucp_context_h> context_;
  OwnedHandle<ucp_mem_h> memory_;
  OwnedHandle<ucp_worker_h> worker_;
  std::span<std::byte> bytes_;
};

class PlainUcp final : public ForkedContender {
 public:
  PlainUcp(const Workload& workload, Operation operation, Setup setup, UcxSettings settings)
      : ForkedContender(workload),
        operation_(operation),
        setup_(setup),
        settings_(std::move(settings)) {
    start_peer([this](const Channel& parent) { be_target(parent); });
  }

  void connect() override {
    ucx_ = std::make_unique<UcpResources>(operation_, settings_, local().data(), local().size());
    channel().send(ucx_->worker_address());
    endpoint_ = ucx_->connect(channel().receive());
    const std::string key = channel().receive();
    remote_start_ = std::stoull(channel().receive());
    ucp_rkey_h unpacked = nullptr;
    require(ucp_ep_rkey_unpack(endpoint_.get(), key.data(), &unpacked), "ucp_ep_rkey_unpack");
    key_ = {unpacked, ucp_rkey_destroy};
  }

  Duration run(Operation operation, std::uint64_t iterations) override {
    const Workload& blocks = workload();
    if (operation == Operation::tag_and_back) {
      return timed(iterations, [&] {
        ucx_->send(endpoint_.get());
        require(ucx_->wait(ucx_->receive()), "ucp_tag_recv_nbx");
      });
    }
    if (operation == Operation::fetch_add) return fetch_add(iterations);
    ucp_request_param_t registered{};
    registered.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
    registered.memh = ucx_->memory();
    return timed(iterations, [&] {
      for (std::size_t i = 0; i < blocks.local.size(); ++i) {
        std::byte* const here = &local()[blocks.local[i]];
        const std::uint64_t there = remote_start_ + blocks.remote[i];
        ucs_status_ptr_t request = operation == Operation::get
                                       ? ucp_get_nbx(endpoint_.get(), here, blocks.block_size,
                                                     there, key_.get(), &registered)
                                       : ucp_put_nbx(endpoint_.get(), here, blocks.block_size,
                                                     there, key_.get(), &registered);
        if (UCS_PTR_IS_PTR(request)) {
          ucp_request_free(request);
        } else {
          require(UCS_PTR_STATUS(request), "put or get");
        }
      }
      require(ucx_->wait(ucp_ep_flush_nbx(endpoint_.get(), &plain)), "ucp_ep_flush_nbx");
    });
  }

 private:
  Duration fetch_add(std::uint64_t iterations) {
    const std::uint64_t one = 1;
    std::uint64_t previous = 0;
    ucp_request_param_t fetch{};
    fetch.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    fetch.datatype = ucp_dt_make_contig(sizeof one);
    fetch.reply_buffer = &previous;
    return timed(iterations, [&] {
      require(ucx_->wait(ucp_atomic_op_nbx(endpoint_.get(), UCP_ATOMIC_OP_ADD, &one, 1,
                                           remote_start_, key_.get(), &fetch)),
              "ucp_atomic_op_nbx");
      expect_count(previous);
    });
  }

  void be_target(const Channel& parent) const {
    const UcpResources ucx(operation_, settings_,
                           setup_ == Setup::same_host_heap ? local().data() : nullptr,
                           workload().extent);
    const OwnedHandle<ucp_ep_h> back = ucx.connect(parent.receive());
    parent.send(ucx.worker_address());
    parent.send(ucx.packed_key());
    const bool echoes = operation_ == Operation::tag_and_back;
    const auto start = reinterpret_cast<std::uintptr_t>(ucx.bytes().data());
    serve(parent, std::to_string(start), ucx.bytes(), [&](Operation) {
      ucs_status_ptr_t next = echoes ? ucx.receive() : nullptr;
      for (unsigned idle = 1; idle % 4096 != 0 || !parent.ready(); ++idle) {
        ucp_worker_progress(ucx.worker());
        if (!echoes || (UCS_PTR_IS_PTR(next) && ucp_request_check_status(next) == UCS_INPROGRESS))
          continue;
        ucx.send(back.get());
        require(ucx.wait(next), "ucp_tag_recv_nbx");
        next = ucx.receive();
        idle = 0;
      }
      if (UCS_PTR_IS_PTR(next)) ucp_request_cancel(ucx.worker(), next);
      ucx.wait(next);
    });
  }

  Operation operation_;
  Setup setup_;
  UcxSettings settings_;
  std::unique_ptr<UcpResources> ucx_;
  OwnedHandle<ucp_ep_h> endpoint_;
  OwnedHandle<ucp_rkey_h> key_;
  std::uint64_t remote_start_ = 0;
};

}  // namespace

std::unique_ptr<ForkedContender> make_plain_ucp(const Workload& workload, Operation operation,
                                                Setup setup, const UcxSettings& settings) {
  return std::make_unique<PlainUcp>(workload, operation, setup, settings);
}

}  // namespace farpoint::tools
