#include "transfer/socket/output_queue.hpp"

#include <climits>

namespace farpoint::detail {

std::unique_ptr<FrameBuffer> BufferPool::take() {
  if (spare_.empty()) return std::make_unique<FrameBuffer>();
  std::unique_ptr<FrameBuffer> buffer = std::move(spare_.back());
  spare_.pop_back();
  return buffer;
}

void BufferPool::give_back(std::unique_ptr<FrameBuffer> buffer) {
  constexpr std::size_t max_spare = 64;
  if (spare_.size() == max_spare || !buffer->copy.empty()) return;
  buffer->size = buffer->next = 0;
  buffer->pieces.clear();
  buffer->kept.clear();
  spare_.push_back(std::move(buffer));
}

std::size_t skip_pieces(Pieces& pieces, std::size_t& next, std::size_t size) {
  for (; next < pieces.size() && pieces[next].iov_len <= size; ++next) size -= pieces[next].iov_len;
  if (next == pieces.size()) return size;
  iovec& piece = pieces[next];
  if (piece.iov_base != nullptr) piece.iov_base = static_cast<std::byte*>(piece.iov_base) + size;
  piece.iov_len -= size;
  return 0;
}

std::byte* OutputQueue::reserve(std::size_t capacity) {
  const std::size_t most = sizeof(StreamHeader) + capacity + StreamHeader::payload_alignment;
  if (buffers_.empty() || !buffers_.back()->copy.empty() ||
      buffers_.back()->size + most > FrameBuffer::capacity)
    buffers_.push_back(pool_.take());
  return &buffers_.back()->bytes[buffers_.back()->size + sizeof(StreamHeader)];
}

void OutputQueue::commit(const FrameHeader& header, std::size_t size, const Pieces& payload) {
  FrameBuffer& buffer = *buffers_.back();
  StreamHeader head{header, static_cast<std::uint32_t>(size)};
  for (const iovec& piece : payload) head.payload += piece.iov_len;
  std::byte* const start = &buffer.bytes[buffer.size];
  std::memcpy(start, &head, sizeof head);
  std::fill(start + sizeof head + size, start + head.extent(), std::byte{});
  size = head.extent();
  iovec* const last = buffer.next < buffer.pieces.size() ? &buffer.pieces.back() : nullptr;
  if (last != nullptr && static_cast<std::byte*>(last->iov_base) + last->iov_len == start) {
    last->iov_len += size;
  } else {
    buffer.pieces.push_back({start, size});
  }
  buffer.pieces.insert(buffer.pieces.end(), payload.begin(), payload.end());
  buffer.size += size;
  size_ += size + head.payload;
}

bool OutputQueue::send(Stream& stream) {
  while (size_ != 0) {
    Pieces& offered = pool_.scratch;
    offered.clear();
    for (const auto& buffer : buffers_) {
      const auto rest = std::span(buffer->pieces).subspan(buffer->next);
      const auto fits = rest.first(std::min(rest.size(), IOV_MAX - offered.size()));
      offered.insert(offered.end(), fits.begin(), fits.end());
    }
    const bool all_offered = offered.size() < IOV_MAX;
    std::size_t sent = stream.send(offered);
    if (sent == 0) return false;
    size_ -= sent;
    while (!buffers_.empty()) {
      FrameBuffer& first = *buffers_.front();
      sent = skip_pieces(first.pieces, first.next, sent);
      if (first.next < first.pieces.size()) break;
      pool_.give_back(std::move(buffers_.front()));
      buffers_.pop_front();
    }
    if (all_offered) break;
  }
  return size_ == 0 && stream.flush();
}

void OutputQueue::copy_payloads() {
  for (const auto& buffer : buffers_) {
    std::string copy;
    for (const iovec& piece : std::span(buffer->pieces).subspan(buffer->next))
      copy.append(static_cast<const char*>(piece.iov_base), piece.iov_len);
    if (copy.empty()) continue;
    buffer->copy = std::move(copy);
    buffer->pieces = {{buffer->copy.data(), buffer->copy.size()}};
    buffer->next = 0;
  }
}

void OutputQueue::discard() {
  for (const auto& buffer : buffers_) buffer->next = buffer->pieces.size();
  size_ = 0;
}

}  // namespace farpoint::detail
