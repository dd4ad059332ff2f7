#include <pthread.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "base/format.hpp"
#include "base/text.hpp"
#include "rendezvous/backends.hpp"

namespace farpoint {
namespace rendezvous {

std::string_view bare_url(std::string_view url) {
  const auto trim = [&url] {
    for (std::size_t before = 0; std::exchange(before, url.size()) != url.size();) {
      // The last three, which pasted text may bring, are as invisible as the others.
      for (const std::string_view blank : {" ", "\t", "\r", "\n", "\u00a0", "\u200b", "\ufeff"}) {
        if (url.starts_with(blank)) url.remove_prefix(blank.size());
        if (url.ends_with(blank)) url.remove_suffix(blank.size());
      }
    }
  };
  trim();
  if (url.size() >= 2 && url.front() == url.back() && (url.back() == '"' || url.back() == '\'')) {
    url = url.substr(1, url.size() - 2);
  }
  trim();
  return url;
}

bool means_no_store(std::string_view url) { return lower_case(bare_url(url)) == "none"; }

Error left_out(std::string_view feature) {
  const std::string_view packages = feature == "http"    ? " and libevent-dev"
                                    : feature == "redis" ? " and libhiredis-dev"
                                                         : "";
  return make_error(errc::unsupported,
                    "this build of Farpoint has no {0}:// store; install libcurl4-openssl-dev{1} "
                    "(Debian's names) and rebuild with `meson configure -D{0}=enabled`",
                    feature, packages);
}

void check_key(std::string_view key) {
  if (key.size() <= Store::max_key_size) return;
  throw make_error(errc::too_large, "a store's key may have {} bytes, and this one has {}",
                   Store::max_key_size, key.size());
}

void check_record(std::string_view key, std::string_view value) {
  check_key(key);
  if (value.size() <= Store::max_value_size) return;
  throw make_error(errc::too_large, "a store's value may have {} bytes, and that of {} has {}",
                   Store::max_value_size, quote(key), value.size());
}

Duration checked_ttl(Duration ttl) {
  if (ttl <= Duration::zero()) {
    throw make_error(errc::invalid_argument, "a lease must last longer than {}",
                     format_duration(ttl));
  }
  return std::min<Duration>(ttl, std::chrono::years(10));
}

Error lease_ended(std::string_view url) {
  return make_error(errc::not_found, "the lease has ended, or the store {} has forgotten it", url);
}

}  // namespace rendezvous

namespace {

[[maybe_unused]] StoreFactory absent(const char* feature) {
  return [feature](std::string_view, const StoreOptions&) -> std::shared_ptr<Store> {
    throw rendezvous::left_out(feature);
  };
}

struct Registry {
  std::mutex mutex;
  std::map<std::string, StoreFactory> factories{
      {"mem", rendezvous::open_mem},     {"file", rendezvous::open_file},
#ifdef FARPOINT_HAVE_HTTP
      {"http", rendezvous::open_http},   {"https", rendezvous::open_http},
#else
      {"http", absent("http")},      {"https", absent("http")},
#endif
#ifdef FARPOINT_HAVE_REDIS
      {"redis", rendezvous::open_redis}, {"rediss", rendezvous::open_redis},
#else
      {"redis", absent("redis")},    {"rediss", absent("redis")},
#endif
#ifdef FARPOINT_HAVE_ETCD
      {"etcd", rendezvous::open_etcd},   {"etcds", rendezvous::open_etcd},
#else
      {"etcd", absent("etcd")},      {"etcds", absent("etcd")},
#endif
  };
};

Registry& registry() {
  // It is never destroyed, because a static object's destructor may still open a store.
  static auto* const instance = [] {
    // A child of fork must not inherit the lock from a thread that does not exist there.
    const auto unlock = [] { registry().mutex.unlock(); };
    pthread_atfork([] { registry().mutex.lock(); }, unlock, unlock);
    return new Registry;
  }();
  return *instance;
}

bool is_scheme(std::string_view lower) {
  return !lower.empty() && lower[0] >= 'a' && lower[0] <= 'z' &&
         lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+-.") == std::string::npos;
}

StoreFactory find_factory(const std::string& scheme) {
  const std::scoped_lock lock(registry().mutex);
  const auto& factories = registry().factories;
  if (const auto found = factories.find(scheme); found != factories.end()) return found->second;
  std::vector<std::string> known;
  for (const auto& entry : factories) known.push_back(entry.first);
  throw make_error(errc::invalid_argument,
                   "the rendezvous URL has the unknown scheme {}; the known ones are {}",
                   quote(scheme), join(known));
}

}  // namespace

std::shared_ptr<Store> open_store(std::string_view url, const StoreOptions& options) {
  if (options.timeout <= Duration::zero()) {
    throw Error(errc::invalid_argument, "a store's timeout must be longer than zero");
  }
  if (url.empty()) return rendezvous::open_default(options);
  if (rendezvous::means_no_store(url)) {
    throw Error(errc::unsupported,
                "this needs a store, and the rendezvous is \"none\"; name a store such as "
                "file:///DIR or http://HOST:PORT/JOB");
  }

  // Messages never quote a malformed URL, because any part of it could be a password.
  url = rendezvous::bare_url(url);
  if (lower_case(url) == "p2phandshake") {
    throw Error(errc::invalid_argument,
                "P2PHANDSHAKE is Mooncake's word; for nodes that connect by address, without a "
                "store, the rendezvous is \"none\"");
  }
  if (url.starts_with('"') || url.starts_with('\'') || url.ends_with('"')) {
    throw Error(errc::invalid_argument,
                "the rendezvous URL is malformed: it has a quotation mark at one end alone");
  }
  const std::size_t end = url.find("://");
  const std::string scheme = lower_case(url.substr(0, end));
  if (end == std::string_view::npos || !is_scheme(scheme)) {
    throw Error(errc::invalid_argument,
                "the rendezvous URL is malformed: it must start with a scheme, as in file:///DIR, "
                "http://HOST:PORT/JOB, redis://HOST:PORT/JOB or etcd://HOST:PORT/JOB");
  }
  if (url.find('\0') != std::string_view::npos) {
    throw Error(errc::invalid_argument, "the rendezvous URL is malformed: it holds a NUL byte");
  }
  auto store = find_factory(scheme)(scheme + std::string(url.substr(end)), options);
  if (!store) throw make_error(errc::invalid_argument, "the {}:// back end gave no store", scheme);
  return store;
}

void register_store(std::string_view scheme, StoreFactory factory) {
  const std::string name = lower_case(scheme);
  if (!is_scheme(name)) {
    throw make_error(errc::invalid_argument,
                     "{} is not a URL scheme: a letter, then letters, digits, +, - or .",
                     quote(scheme));
  }
  if (!factory) throw make_error(errc::invalid_argument, "the factory for {}:// is empty", name);
  const std::scoped_lock lock(registry().mutex);
  if (!registry().factories.emplace(name, std::move(factory)).second) {
    throw make_error(errc::name_taken, "the scheme {}:// already has a back end", name);
  }
}

}  // namespace farpoint
