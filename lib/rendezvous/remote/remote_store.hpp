#pragma once

#include <algorithm>

#include "base/fork.hpp"
#include "rendezvous/remote/calls.hpp"

namespace farpoint::rendezvous {

/// Adds to a back end what every store with a server promises: the timeout bounds a call as a
/// whole, and a child of `fork` cannot disturb the parent's connections.
template <class BackEnd>
class RemoteStore final : public BackEnd {
 public:
  using Lease = Store::Lease;
  using Revision = Store::Revision;

  template <class... Arguments>
  explicit RemoteStore(Duration timeout, Arguments&&... arguments)
      : BackEnd(std::forward<Arguments>(arguments)...), call_timeout_(timeout) {}

  bool inherited() const { return fork_generation() != generation_; }

  Lease grant(Duration ttl) override {
    const WholeCall call = begin_call();
    return BackEnd::grant(ttl);
  }
  bool renew(Lease lease) override {
    const WholeCall call = begin_call();
    return BackEnd::renew(lease);
  }
  void revoke(Lease lease) override {
    const WholeCall call = begin_call();
    BackEnd::revoke(lease);
  }
  std::optional<Revision> put_if_absent(std::string_view key, std::string_view value,
                                        Lease lease) override {
    const WholeCall call = begin_call();
    return BackEnd::put_if_absent(key, value, lease);
  }
  std::optional<Revision> replace(std::string_view key, std::string_view value, Lease lease,
                                  Revision expected) override {
    const WholeCall call = begin_call();
    return BackEnd::replace(key, value, lease, expected);
  }
  bool erase(std::string_view key, Revision expected) override {
    const WholeCall call = begin_call();
    return BackEnd::erase(key, expected);
  }
  std::optional<Store::Entry> get(std::string_view key) override {
    const WholeCall call = begin_call();
    return BackEnd::get(key);
  }
  Store::Listing list(std::string_view prefix) override {
    const WholeCall call = begin_call();
    return BackEnd::list(prefix);
  }
  bool wait(std::string_view prefix, Revision since, Deadline deadline,
            std::stop_token stop) override {
    // The server may answer only at the deadline, so the timeout counts from there.
    const WholeCall call = begin_call(std::max(deadline, Clock::now()));
    return BackEnd::wait(prefix, since, deadline, std::move(stop));
  }
  std::unique_ptr<Store::Feed> follow(std::string_view prefix) override {
    const WholeCall call = begin_call();
    return std::make_unique<BoundedFeed>(*this, BackEnd::follow(prefix));
  }

 private:
  class BoundedFeed final : public Store::Feed {
   public:
    BoundedFeed(const RemoteStore& store, std::unique_ptr<Feed> feed)
        : store_(store), feed_(std::move(feed)) {}
    ~BoundedFeed() override {
      if (store_.inherited()) std::ignore = feed_.release();
    }

    Store::Changes next(Deadline deadline, std::stop_token stop) override {
      // The first call does not wait for its deadline.
      const Deadline now = Clock::now();
      const WholeCall call =
          store_.begin_call(std::exchange(listed_, true) ? std::max(deadline, now) : now);
      return feed_->next(deadline, std::move(stop));
    }

   private:
    const RemoteStore& store_;
    std::unique_ptr<Feed> feed_;
    bool listed_ = false;
  };

  WholeCall begin_call(Deadline from = Clock::now()) const {
    if (inherited()) throw inherited_error("store");
    return WholeCall(deadline_after(call_timeout_, from));
  }

  Duration call_timeout_;
  unsigned generation_ = fork_generation();
};

/// Makes a `RemoteStore`. The `arguments` are those of the back end's constructor.
template <class BackEnd, class... Arguments>
std::shared_ptr<Store> make_remote_store(Duration timeout, Arguments&&... arguments) {
  return {new RemoteStore<BackEnd>(timeout, std::forward<Arguments>(arguments)...),
          [](RemoteStore<BackEnd>* store) {
            // Closing a TLS connection in a child would tell the server that the parent has left.
            if (!store->inherited()) delete store;
          }};
}

}  // namespace farpoint::rendezvous
