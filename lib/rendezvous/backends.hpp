#pragma once

#include <memory>
#include <string_view>

#include "farpoint/rendezvous/store.hpp"

namespace farpoint::rendezvous {

// Each takes a URL whose scheme is in lower case.
std::shared_ptr<Store> open_mem(std::string_view url, const StoreOptions& options);
std::shared_ptr<Store> open_file(std::string_view url, const StoreOptions& options);
std::shared_ptr<Store> open_http(std::string_view url, const StoreOptions& options);
std::shared_ptr<Store> open_redis(std::string_view url, const StoreOptions& options);
std::shared_ptr<Store> open_etcd(std::string_view url, const StoreOptions& options);
std::shared_ptr<Store> open_default(const StoreOptions& options);

/// Returns `url` without the blanks and the pair of quotation marks that may surround it, as they
/// do when it comes from a file of settings.
std::string_view bare_url(std::string_view url);

/// Whether `url` is the word `none`, with which a node has no store.
bool means_no_store(std::string_view url);

/// Makes the error for a Meson feature that this build lacks, which says how to enable it.
Error left_out(std::string_view feature);

// All back ends check their arguments with these.
void check_key(std::string_view key);
void check_record(std::string_view key, std::string_view value);
/// Checks that `ttl` is positive, and caps it so that no back end's arithmetic overflows.
Duration checked_ttl(Duration ttl);
Error lease_ended(std::string_view url);

/// The base of the built-in back ends, which implement both kinds of write as one.
class BuiltinStore : public Store {
 public:
  explicit BuiltinStore(std::string url) : shown_url_(std::move(url)) {}

  std::optional<Revision> put_if_absent(std::string_view key, std::string_view value,
                                        Lease lease) override {
    check_record(key, value);
    return put(key, value, lease, std::nullopt);
  }
  std::optional<Revision> replace(std::string_view key, std::string_view value, Lease lease,
                                  Revision expected) override {
    check_record(key, value);
    return put(key, value, lease, expected);
  }
  std::string url() const final { return shown_url_; }

 private:
  /// Writes if the key's revision is `expected`, or if both are absent.
  virtual std::optional<Revision> put(std::string_view key, std::string_view value, Lease lease,
                                      std::optional<Revision> expected) = 0;

  std::string shown_url_;
};

}  // namespace farpoint::rendezvous
