#include "membership/member.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/network.hpp"
#include "membership/keys.hpp"

namespace farpoint::test {
namespace {

void count_read(StoreWork& work, std::span<const Store::Entry> entries) {
  work.records_read += entries.size();
  for (const Store::Entry& entry : entries) work.bytes_read += entry.value.size();
}

class CountingFeed : public Store::Feed {
 public:
  CountingFeed(std::unique_ptr<Feed> feed, StoreWork& work) : feed_(std::move(feed)), work_(work) {}

  Store::Changes next(Deadline deadline, std::stop_token stop) override {
    ++work_.calls;
    Store::Changes changes = feed_->next(deadline, stop);
    count_read(work_, changes.written);
    return changes;
  }

 private:
  std::unique_ptr<Feed> feed_;
  StoreWork& work_;
};

class CountingStore : public Store {
 public:
  CountingStore(std::shared_ptr<Store> store, StoreWork& work)
      : store_(std::move(store)), work_(work) {}

  Lease grant(Duration ttl) override { return count().grant(ttl); }
  bool renew(Lease lease) override { return count().renew(lease); }
  void revoke(Lease lease) override { count().revoke(lease); }
  std::optional<Revision> put_if_absent(std::string_view key, std::string_view value,
                                        Lease lease) override {
    return count().put_if_absent(key, value, lease);
  }
  std::optional<Revision> replace(std::string_view key, std::string_view value, Lease lease,
                                  Revision expected) override {
    return count().replace(key, value, lease, expected);
  }
  bool erase(std::string_view key, Revision expected) override {
    return count().erase(key, expected);
  }
  std::optional<Entry> get(std::string_view key) override {
    auto entry = count().get(key);
    if (entry) count_read(work_, {&*entry, 1});
    return entry;
  }
  Listing list(std::string_view prefix) override {
    Listing listing = count().list(prefix);
    count_read(work_, listing.entries);
    return listing;
  }
  std::unique_ptr<Feed> follow(std::string_view prefix) override {
    return std::make_unique<CountingFeed>(store_->follow(prefix), work_);
  }
  bool wait(std::string_view prefix, Revision since, Deadline deadline,
            std::stop_token stop) override {
    return count().wait(prefix, since, deadline, stop);
  }
  std::string url() const override { return store_->url(); }

 private:
  Store& count() {
    ++work_.calls;
    return *store_;
  }

  std::shared_ptr<Store> store_;
  StoreWork& work_;
};

std::string execute(Member& member, const std::string& line) {
  std::istringstream words(line);
  std::string command;
  std::string name;
  std::size_t number = 0;
  words >> command >> name >> number;
  if (command == "publish") return member.publish(name, number);
  if (command == "retract") return member.retract(name);
  if (command == "barrier") return member.barrier(name, number);
  if (command == "barrier-and-vanish") {
    ROLE_CHECK(member.barrier(name, number) == "ok");
    std::raise(SIGKILL);
  }
  if (command == "event") {
    member->watch_peers();
    return member.next_event();
  }
  if (command == "barrier-briefly")
    return member.barrier(name, number, scaled(std::chrono::milliseconds(500)));
  if (command == "unanswered" || command == "connection-ended") {
    member->suspect(std::stoull(name), command == "unanswered"
                                           ? detail::Suspicion::unanswered
                                           : detail::Suspicion::connection_ended);
    return "ok";
  }
  if (command == "move") {
    member.move_to(name);
    return "ok";
  }
  if (command == "peers") return std::to_string(member.peers().size());
  throw std::runtime_error("unknown command: " + line);
}

detail::NodeInfo listening_node(const std::string& name, const MemberOptions& options) {
  detail::NodeInfo info = node_info(name);
  const bool advertised = !options.advertise.empty();
  std::istringstream words(advertised ? options.advertise : options.listen);
  for (std::string word; words >> word;) {
    const HostPorts address = parse_host_ports(word).value_or(HostPorts{});
    info.addresses.push_back({address.host, address.port, advertised ? "" : "eth0"});
  }
  return info;
}

}  // namespace

TEST_ROLE("member") {
  std::optional<Member> member;
  try {
    member.emplace(args.at(0), args.at(1),
                   MemberOptions{.lease = Duration(std::stoll(args.at(2))),
                                 .timeout = Duration(std::stoll(args.at(5))),
                                 .listen = args.at(3),
                                 .advertise = args.at(4)});
  } catch (const Error& error) {
    parent.send(describe(error));
    return;
  }
  parent.send("ok");
  parent.send_value(member->incarnation());
  while (const auto line = parent.next()) parent.send(execute(*member, *line));
}

Remote::Remote(const std::string& url, const std::string& name, const RemoteOptions& options)
    : Peer("member", {.args = {url, name, std::to_string(options.lease.count()), options.listen,
                               options.advertise, std::to_string(options.timeout.count())},
                      .prefix = options.prefix}) {
  if (const std::string answer = receive(); answer != "ok") {
    finish();
    throw std::runtime_error(answer);
  }
  incarnation_ = receive_value<std::uint64_t>();
}

std::string describe(const Failure& failure) {
  return failure ? describe(static_cast<errc>(failure->code().value())) + failure->what() : "ok";
}

std::string describe(errc code) { return fmt::format("error {}: ", static_cast<int>(code)); }

std::string describe(const PeerEvent& event) {
  constexpr std::array kinds{"joined ", "left ", "lost "};
  return kinds.at(static_cast<std::size_t>(event.kind)) + event.peer.name;
}

Strings names_of(const std::vector<farpoint::Peer>& peers) {
  Strings names(peers.size());
  std::ranges::transform(peers, names.begin(), &farpoint::Peer::name);
  return names;
}

detail::NodeInfo node_info(const std::string& name) {
  detail::NodeInfo info;
  info.peer = detail::describe_process(name, random_id(), "");
  info.place = detail::current_place();
  return info;
}

Member::Member(std::shared_ptr<Store> store, const std::string& name, const MemberOptions& options)
    : self_(listening_node(name, options)),
      greeter_(options.listen.empty() ? nullptr
                                      : std::make_unique<Greeter>(options.listen, incarnation())),
      directory_(std::move(store), self_,
                 {.lease = options.lease,
                  .timeout = options.timeout,
                  .on_peer_event = [this](const PeerEvent& e) { events_.push(describe(e)); },
                  .on_dial_request =
                      [this](detail::NodeInfo caller) { callers_.push(std::move(caller)); }}) {}

void Member::move_to(const std::string& listen) {
  greeter_ = std::make_unique<Greeter>(listen, incarnation());
  self_.addresses = listening_node(self_.peer.name, {.listen = listen}).addresses;
  directory_.republish(self_);
}

detail::SegmentInfo Member::segment(const std::string& name, std::uint64_t length) const {
  detail::SegmentInfo segment;
  segment.name = name;
  segment.incarnation = incarnation();
  segment.length = length;
  return segment;
}

std::string Member::publish(const std::string& name, std::uint64_t length) {
  const auto result = std::make_shared<Inbox<Failure>>();
  directory_.publish(segment(name, length), [result](const Failure& f) { result->push(f); });
  return describe(result->pop());
}

std::string Member::retract(const std::string& name) {
  const auto result = std::make_shared<Inbox<Failure>>();
  directory_.retract(name, [result](const Failure& failure) { result->push(failure); });
  return describe(result->pop());
}

detail::Directory::Ticket Member::enter(const std::string& name, std::size_t members,
                                        Duration timeout) {
  return directory_.barrier(name, members, timeout,
                            [this](const Failure& failure) { results_.push(describe(failure)); });
}

std::string Member::barrier(const std::string& name, std::size_t members, Duration timeout) {
  enter(name, members, timeout);
  return barrier_result();
}

std::optional<detail::SegmentInfo> Member::find_segment(const std::string& node,
                                                        const std::string& name) {
  using Answer = std::pair<std::optional<detail::SegmentInfo>, Failure>;
  const auto result = std::make_shared<Inbox<Answer>>();
  directory_.find_segment(node, name, [result](auto segment, auto failure) {
    result->push({std::move(segment), std::move(failure)});
  });
  const auto [segment, failure] = result->pop();
  if (failure) throw Error(*failure);
  return segment;
}

std::shared_ptr<Store> counting(std::shared_ptr<Store> store, StoreWork& work) {
  return std::make_shared<CountingStore>(std::move(store), work);
}

bool has_node(Store& store, const std::string& name) {
  return store.get(detail::keys::node(name)).has_value();
}

bool times_out_with(const std::string& count, const std::function<std::string()>& barrier) {
  std::string message;
  const bool counted = eventually([&] {
    message = barrier();
    return message.find(" timed out after ") == std::string::npos;
  });
  return counted && message.find(count + " members arrived, and no other") != std::string::npos;
}

bool await_arrivals(Store& store, const std::string& barrier, std::size_t count) {
  return eventually([&] {
    const auto entries = store.list(detail::keys::barrier(barrier)).entries;
    return static_cast<std::size_t>(std::ranges::count_if(entries, [](const Store::Entry& entry) {
             return entry.key.find("/arrived/") != std::string::npos;
           })) == count;
  });
}

void damage(Store& store, const std::string& key) {
  auto entry = store.get(key);
  if (!entry) throw std::runtime_error("no record " + key);
  entry->value.at(entry->value.size() / 2) ^= 1;
  if (!store.replace(key, entry->value, store.grant(std::chrono::minutes(5)), entry->revision)) {
    throw std::runtime_error("the record changed meanwhile: " + key);
  }
}

std::size_t thread_count(std::string_view prefix) {
  std::size_t count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    if (std::ifstream(task.path() / "comm") >> name && name.starts_with(prefix)) ++count;
  }
  return count;
}

}  // namespace farpoint::test
