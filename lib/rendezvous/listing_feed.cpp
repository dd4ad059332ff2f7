#include "farpoint/rendezvous/store.hpp"

namespace farpoint {
namespace {

/// The feed of a back end that cannot tell which keys have changed.
class ListingFeed final : public Store::Feed {
 public:
  ListingFeed(Store& store, std::string_view prefix) : store_(store), prefix_(prefix) {}

  Store::Changes next(Deadline deadline, std::stop_token stop) override {
    // Only a listing is sure to show a change that was made just before the call.
    const bool waits = since_ && Clock::now() < deadline;
    if (waits && !store_.wait(prefix_, *since_, deadline, stop) && stop.stop_requested()) return {};
    Store::Listing listing = store_.list(prefix_);
    since_ = listing.revision;
    return {.written = std::move(listing.entries), .complete = true};
  }

 private:
  Store& store_;
  std::string prefix_;
  std::optional<Store::Revision> since_;
};

}  // namespace

std::unique_ptr<Store::Feed> Store::follow(std::string_view prefix) {
  return std::make_unique<ListingFeed>(*this, prefix);
}

}  // namespace farpoint
