#include "ucp/uct/endpoint.hpp"

#include "ucp/uct/state.hpp"

namespace farpoint::uct {
namespace {

using ucp::detail::call_or_throw;

/// UCT takes no length with an address or a key, and a peer's may be shorter than it expects.
std::vector<std::byte> with_padding(Endpoint::Bytes bytes) {
  std::vector<std::byte> padded(bytes.begin(), bytes.end());
  padded.resize(bytes.size() + 4096);
  return padded;
}

template <class T>
T* blob(std::vector<std::byte>& bytes) {
  return reinterpret_cast<T*>(bytes.data());
}

}  // namespace

Endpoint::Endpoint(const Interface& interface) : interface_(interface.state()) {
  uct_iface_h iface = interface_.native.get();
  const std::string what = interface_.cannot("make an endpoint");
  const auto read = [&]<class Owner, class T>(ucs_status_t (*get)(Owner, T*), Owner owner,
                                              std::size_t size) {
    std::vector<std::byte> bytes(size);
    if (size != 0) call_or_throw(what, [&] { return get(owner, blob<T>(bytes)); });
    return bytes;
  };
  const uct_iface_attr_t& sizes = interface_.attributes;
  address_.device = read(uct_iface_get_device_address, iface, sizes.device_addr_len);
  address_.interface = read(uct_iface_get_address, iface, sizes.iface_addr_len);
  // Where the transport has both ways to connect, ucx_perftest takes this one too.
  if (!interface_.has(UCT_IFACE_FLAG_CONNECT_TO_EP)) return;
  uct_ep_params_t params{};
  params.field_mask = UCT_EP_PARAM_FIELD_IFACE;
  params.iface = iface;
  uct_ep_h made = nullptr;
  call_or_throw(what, [&] { return uct_ep_create(&params, &made); });
  Owned<uct_ep, uct_ep_destroy> owner(made);
  address_.endpoint = read(uct_ep_get_address, made, sizes.ep_addr_len);
  native_ = owner.release();
}

Endpoint::~Endpoint() {
  const Teardown teardown;
  unpacked_key_.reset();
  if (native_ != nullptr) uct_ep_destroy(native_);
}

void Endpoint::connect(const Address& peer) {
  Address padded{with_padding(peer.device), with_padding(peer.interface),
                 with_padding(peer.endpoint)};
  uct_ep_params_t params{};
  params.field_mask =
      UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
  params.iface = interface_.native.get();
  params.dev_addr = blob<uct_device_addr_t>(padded.device);
  params.iface_addr = peer.interface.empty() ? nullptr : blob<uct_iface_addr_t>(padded.interface);
  call_or_throw(interface_.cannot("connect to the peer"), [&] {
    if (uct_iface_is_reachable(params.iface, params.dev_addr, params.iface_addr) == 0)
      return UCS_ERR_UNREACHABLE;
    if (native_ == nullptr) return uct_ep_create(&params, &native_);
    return uct_ep_connect_to_ep(native_, params.dev_addr, blob<uct_ep_addr_t>(padded.endpoint));
  });
}

void Endpoint::target(std::uint64_t address, Bytes key) {
  remote_ = address;
  if (!interface_.domain_has(UCT_MD_FLAG_NEED_RKEY)) return;
  const std::vector<std::byte> padded = with_padding(key);
  uct_component_h component = interface_.component;
  uct_rkey_bundle_t bundle{};
  call_or_throw(interface_.cannot("unpack the peer's key"),
                [&] { return uct_rkey_unpack(component, padded.data(), &bundle); });
  key_ = bundle.rkey;
  unpacked_key_ = {nullptr, [=](void*) { uct_rkey_release(component, &bundle); }};
}

void Endpoint::fail(Posted error) const {
  throw ucp::detail::ucx_error(static_cast<ucs_status_t>(error),
                               interface_.cannot("transfer to or from the peer"));
}

}  // namespace farpoint::uct
