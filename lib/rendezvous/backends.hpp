#pragma once

#include <memory>
#include <string_view>

#include "farpoint/rendezvous/store.hpp"

namespace farpoint::rendezvous {

// Each is given a URL that starts with its `scheme://`, in lower case.
std::shared_ptr<Store> open_mem(std::string_view url, const StoreOptions& options);
std::shared_ptr<Store> open_file(std::string_view url, const StoreOptions& options);
std::shared_ptr<Store> open_http(std::string_view url, const StoreOptions& options);
std::shared_ptr<Store> open_redis(std::string_view url, const StoreOptions& options);
std::shared_ptr<Store> open_etcd(std::string_view url, const StoreOptions& options);
std::shared_ptr<Store> open_default(const StoreOptions& options);

/// Says how to get a Meson feature that this build lacks.
Error left_out(std::string_view feature);

// The refusals that all back ends share.
void check_key(std::string_view key);
void check_record(std::string_view key, std::string_view value);
/// `ttl`, cut to a length that no back end's arithmetic overflows on.
Duration checked_ttl(Duration ttl);
Error lease_ended(std::string_view url);

}  // namespace farpoint::rendezvous
