#pragma once

#include "ucp/uct/memory.hpp"

struct uct_completion;
struct uct_ep;

namespace farpoint::uct {

/// The outcome of posting an operation. Any other value is an error, for `Endpoint::fail`.
enum class Posted : std::int8_t {
  done = 0,
  /// The operation still uses its buffers. Call `add` on its Completion, if it has one.
  in_progress = 1,
  /// Nothing was posted. Call `Interface::progress`, and try again.
  no_resource = -2,
};

/// Counts operations in progress. UCT may touch it until their Interface has been destroyed.
class Completion {
 public:
  void add() { ++count_; }
  unsigned outstanding() const { return static_cast<unsigned>(count_ - 1); }
  /// Returns `done`, or the error of the first operation that has failed.
  Posted status() const { return status_; }

 private:
  friend class Endpoint;
  // These are the fields of UCT's struct. The count never reaches 0, so nothing is called.
  [[maybe_unused]] void (*callback_)() = nullptr;
  int count_ = 1;
  Posted status_ = Posted::done;
};

struct Address {
  std::vector<std::byte> device;
  std::vector<std::byte> interface;
  std::vector<std::byte> endpoint;
};

/// A connection to one peer, and to one place in that peer's memory. Each operation is one call to
/// UCT, which checks nothing: the caller must keep to `Interface::limits`.
class Endpoint {
 public:
  using Bytes = std::span<const std::byte>;

  explicit Endpoint(const Interface& interface);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  /// Both sides must connect to each other's address. Throws `unreachable` if there is no path.
  const Address& address() const { return address_; }
  void connect(const Address& peer);
  /// Names the memory that puts, gets and atomics go to. Call it at most once.
  void target(std::uint64_t address, Bytes key);

  /// The first 8 bytes travel as UCT's header, so a message has at least that many.
  Posted send_short(Bytes message) const;
  Posted send_short(const Pieces& message) const;
  Posted send_buffered(Bytes message) const;
  Posted send_zero_copy(Bytes header, const Pieces& payload, Completion* completion) const;

  Posted put_short(Bytes from) const;
  Posted put_buffered(Bytes from) const;
  Posted put_zero_copy(const Pieces& from, Completion* completion) const;

  Posted get_short(std::span<std::byte> into) const;
  Posted get_buffered(std::span<std::byte> into, Completion& completion) const;
  Posted get_zero_copy(const Pieces& into, Completion& completion) const;

  // A Word is `std::uint32_t` or `std::uint64_t`.
  template <class Word>
  Posted add(Word operand) const;
  template <class Word>
  Posted fetch_add(Word operand, Word& old, Completion& completion) const;
  template <class Word>
  Posted swap(Word operand, Word& old, Completion& completion) const;
  template <class Word>
  Posted compare_swap(Word expected, Word operand, Word& old, Completion& completion) const;

  /// Throws the error that an operation or a Completion has reported.
  [[noreturn, gnu::cold]] void fail(Posted error) const;

 private:
  static uct_completion* native(Completion* completion);

  InterfaceState& interface_;
  Address address_;
  uct_ep* native_ = nullptr;
  std::uint64_t remote_ = 0;
  std::uintptr_t key_ = UINTPTR_MAX;
  std::shared_ptr<void> unpacked_key_;
};

}  // namespace farpoint::uct
