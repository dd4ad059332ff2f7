// A Directory with blocking calls, here or in another process.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "membership/directory.hpp"
#include "membership/greeter.hpp"
#include "support/peer.hpp"

namespace farpoint::test {

/// A queue of the values that callbacks delivered.
template <class T>
class Inbox {
 public:
  void push(T value) {
    const std::scoped_lock lock(mutex_);
    values_.push_back(std::move(value));
    changed_.notify_all();
  }

  T pop() {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, scaled(default_timeout), [this] { return !values_.empty(); })) {
      throw std::runtime_error("no callback came");
    }
    T value = std::move(values_.front());
    values_.pop_front();
    return value;
  }

  bool empty() {
    const std::scoped_lock lock(mutex_);
    return values_.empty();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<T> values_;
};

using Failure = detail::Directory::Failure;

/// The error's number and text, or "ok".
std::string describe(const Failure& failure);
/// How `describe` starts for that code.
std::string describe(errc code);
/// For example "joined decode".
std::string describe(const PeerEvent& event);
Strings names_of(const std::vector<farpoint::Peer>& peers);

detail::NodeInfo node_info(const std::string& name);

struct MemberOptions {
  Duration lease = std::chrono::seconds(60);
  Duration timeout = scaled(default_timeout);
  /// The `HOST:PORT` at which it answers probes. If this is empty, it has no address.
  std::string listen{};
  std::string advertise{};  // What its record gives instead, with spaces between addresses.
};

class Member {
 public:
  Member(std::shared_ptr<Store> store, const std::string& name, const MemberOptions& options = {});
  Member(const std::string& url, const std::string& name, const MemberOptions& options = {})
      : Member(open_store(url), name, options) {}

  detail::Directory* operator->() { return &directory_; }
  std::uint64_t incarnation() const { return self_.peer.incarnation; }
  detail::SegmentInfo segment(const std::string& name, std::uint64_t length = 1) const;

  // These return `describe` of the result.
  std::string publish(const std::string& name, std::uint64_t length = 1);
  std::string retract(const std::string& name);
  std::string barrier(const std::string& name, std::size_t members,
                      Duration timeout = scaled(default_timeout));
  std::string barrier_result() { return results_.pop(); }
  bool has_barrier_result() { return !results_.empty(); }

  detail::Directory::Ticket enter(const std::string& name, std::size_t members,
                                  Duration timeout = scaled(default_timeout));
  /// Throws the failure that the look-up reports, if there is one.
  std::optional<detail::SegmentInfo> find_segment(const std::string& node, const std::string& name);
  Strings peers() { return names_of(directory_.peers()); }
  std::string next_event() { return events_.pop(); }
  /// The record of the next node that asks to be dialled.
  detail::NodeInfo next_caller() { return callers_.pop(); }
  /// Listens at another `HOST:PORT`, and publishes that.
  void move_to(const std::string& listen);

 private:
  detail::NodeInfo self_;
  std::unique_ptr<Greeter> greeter_;
  Inbox<detail::NodeInfo> callers_;
  Inbox<std::string> events_;
  Inbox<std::string> results_;
  detail::Directory directory_;
};

struct RemoteOptions {
  Duration lease = std::chrono::seconds(60);
  Duration timeout = scaled(default_timeout);
  Strings prefix{};
  std::string listen{};
  std::string advertise{};
};

/// A Member in another process. `finish` makes it leave. It takes the commands in member.cpp.
class Remote : public Peer {
 public:
  Remote(const std::string& url, const std::string& name, const RemoteOptions& options = {});

  std::string ask(const std::string& command) {
    send(command);
    return receive();
  }
  std::uint64_t incarnation() const { return incarnation_; }

 private:
  std::uint64_t incarnation_ = 0;
};

struct StoreWork {
  std::atomic<std::size_t> calls = 0;
  std::atomic<std::size_t> records_read = 0;
  std::atomic<std::size_t> bytes_read = 0;
};

/// Passes every call on, and counts the work.
std::shared_ptr<Store> counting(std::shared_ptr<Store> store, StoreWork& work);

bool has_node(Store& store, const std::string& name);
/// Whether that many arrivals at the barrier are in the store in time.
[[nodiscard]] bool await_arrivals(Store& store, const std::string& barrier, std::size_t count);
/// Whether `barrier` times out and reports that count. A short wait may end before the store has
/// answered, so it is called again while it reports no count.
[[nodiscard]] bool times_out_with(const std::string& count,
                                  const std::function<std::string()>& barrier);
/// Flips one bit in the middle of the record.
void damage(Store& store, const std::string& key);
/// This process's threads whose names start with `prefix`.
std::size_t thread_count(std::string_view prefix = "");

}  // namespace farpoint::test
