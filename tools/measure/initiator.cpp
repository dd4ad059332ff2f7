#include "measure/initiator.hpp"

#include <cstdlib>

#include "base/format.hpp"
#include "base/system.hpp"
#include "base/text.hpp"

namespace farpoint::tools {

Initiator::Initiator(const Node& node, Endpoint endpoint, std::string_view segment,
                     const Workload& workload, std::span<std::byte> local)
    : workload_(workload),
      endpoint_(std::move(endpoint)),
      segment_(endpoint_.open(segment).wait()),
      memory_(node.register_memory(local)),
      first_(local.subspan(workload.local[0], workload.block_size)),
      batch_(build()) {
  for (const std::uint64_t offset : workload.remote) addresses_.push_back(segment_.at(offset));
}

Batch Initiator::build() const {
  Batch built;
  built.add(memory_, segment_, workload_.block_size, workload_.local, workload_.remote);
  return built;
}

void Initiator::put_each() const {
  const std::span<std::byte> local = memory_.bytes();
  for (std::size_t i = 0; i < addresses_.size(); ++i)
    endpoint_.put(local.subspan(workload_.local[i], workload_.block_size), addresses_[i]);
  endpoint_.flush().wait();
}

template <Word T>
void Initiator::fetch_add(T value, std::vector<Request<T>>& requests) {
  requests.clear();
  for (const RemoteAddress& at : addresses_) requests.push_back(endpoint_.fetch_add(at, value));
  for (Request<T>& request : requests) {
    if (const T found = request.wait(); found != static_cast<T>(sum_)) {
      throw make_error(errc::io_error, "wrong data: a counter is {}, not {}", found,
                       static_cast<T>(sum_));
    }
  }
  sum_ += value;
}

void Initiator::fetch_add(std::uint32_t value) {
  if (workload_.block_size == sizeof(std::uint32_t)) {
    fetch_add(value, narrow_adds_);
  } else {
    fetch_add(std::uint64_t{value}, wide_adds_);
  }
}

ScratchStore::ScratchStore()
    : folder_(absolute(std::filesystem::temp_directory_path()) / "farpoint-XXXXXX") {
  if (mkdtemp(folder_.data()) == nullptr) throw system_error("cannot make " + quote(folder_));
}

ScratchStore::~ScratchStore() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

}  // namespace farpoint::tools
