#include "transfer/socket/tls_stream.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>

#include "base/format.hpp"

namespace farpoint::detail {
namespace {

constexpr std::size_t record_size = SSL3_RT_MAX_PLAIN_LENGTH;
// This much is encrypted for one system call, or read by one.
constexpr std::size_t tls_batch = 4 * record_size;
// RFC 8446 allows about 2^24.5 full records under one AES-GCM key, and OpenSSL does not count them.
constexpr std::uint64_t records_per_key = std::uint64_t{1} << 23U;

class TlsStream final : public Stream {
 public:
  TlsStream(Fd socket, Role role, const Proof& key);

  std::size_t send(std::span<const iovec> pieces) override;
  std::size_t receive(std::span<const iovec> pieces) override;
  bool flush() override;
  bool buffered() const override {
    return failure_ || (!starved_ && SSL_has_pending(ssl_.get()) == 1);
  }
  bool ready() override;

 private:
  static SSL_CTX* context();
  static const BIO_METHOD* collector();
  static unsigned copy_key(SSL* ssl, unsigned char* key, unsigned room);
  void encrypt(const std::byte* data, std::size_t size);
  void throw_unless_waiting(int result) const;

  Proof key_;
  // OpenSSL writes here and not to the socket, so it never has a write to retry from a buffer that
  // the program has taken back, and never raises SIGPIPE.
  std::string ciphertext_;
  std::size_t sent_ = 0;
  std::vector<std::byte> gathered_;  // Short pieces that will share a record.
  std::uint64_t records_ = 0;
  bool starved_ = false;  // OpenSSL holds only a part of a record.
  std::optional<Error> failure_;
  Owned<SSL, SSL_free> ssl_;
};

unsigned TlsStream::copy_key(SSL* ssl, unsigned char* key, unsigned room) {
  const Proof& own = static_cast<TlsStream*>(SSL_get_app_data(ssl))->key_;
  if (room < own.size()) return 0;
  std::memcpy(key, own.data(), own.size());
  return own.size();
}

SSL_CTX* TlsStream::context() {
  static SSL_CTX* const shared = [] {
    SSL_CTX* const made = SSL_CTX_new(TLS_method());
    if (made == nullptr) throw Error(errc::io_error, "OpenSSL cannot set up TLS");
    SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION);
    SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256");
    SSL_CTX_set_num_tickets(made, 0);
    // Frames carry their lengths, so a stream that is cut short is noticed without a close alert.
    SSL_CTX_set_options(made, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_read_ahead(made, 1);
    SSL_CTX_set_default_read_buffer_len(made, tls_batch + record_size);
    SSL_CTX_set_psk_client_callback(made, [](SSL* ssl, const char* /*hint*/, char* identity,
                                             unsigned size, unsigned char* key, unsigned room) {
      std::snprintf(identity, size, "farpoint");
      return copy_key(ssl, key, room);
    });
    SSL_CTX_set_psk_server_callback(made, [](SSL* ssl, const char* /*identity*/, unsigned char* key,
                                             unsigned room) { return copy_key(ssl, key, room); });
    return made;
  }();
  return shared;
}

const BIO_METHOD* TlsStream::collector() {
  static const BIO_METHOD* const shared = [] {
    BIO_METHOD* const made = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "farpoint");
    if (made == nullptr) throw std::bad_alloc();
    BIO_meth_set_write(made, [](BIO* bio, const char* data, int size) {
      static_cast<std::string*>(BIO_get_data(bio))->append(data, static_cast<std::size_t>(size));
      return size;
    });
    BIO_meth_set_ctrl(made, [](BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
      return command == BIO_CTRL_FLUSH ? 1L : 0L;
    });
    return made;
  }();
  return shared;
}

TlsStream::TlsStream(Fd socket, Role role, const Proof& key)
    : Stream(std::move(socket)), key_(key), ssl_(SSL_new(context())) {
  Owned<BIO, BIO_free> output(BIO_new(collector()));
  if (!ssl_ || !output || SSL_set_rfd(ssl_.get(), fd()) != 1)
    throw Error(errc::resource_limit, "OpenSSL has no memory for a connection");
  BIO_set_data(output.get(), &ciphertext_);
  BIO_set_init(output.get(), 1);
  SSL_set0_wbio(ssl_.get(), output.release());
  SSL_set_app_data(ssl_.get(), this);
  // No certificate is trusted, so only the pre-shared key can complete a handshake.
  if (role == Role::dialler) SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);
  role == Role::dialler ? SSL_set_connect_state(ssl_.get()) : SSL_set_accept_state(ssl_.get());
}

void TlsStream::throw_unless_waiting(int result) const {
  const int number = errno;
  const int kind = SSL_get_error(ssl_.get(), result);
  if (kind == SSL_ERROR_WANT_READ) return;
  const char* const reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  if (kind == SSL_ERROR_ZERO_RETURN) throw socket_error(0);
  if (kind == SSL_ERROR_SYSCALL) throw socket_error(number);
  throw make_error(errc::unreachable, "TLS has failed: {}", reason == nullptr ? "unknown" : reason);
}

bool TlsStream::ready() {
  if (SSL_is_init_finished(ssl_.get()) == 1) return true;
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_.get());
  if (result != 1) throw_unless_waiting(result);
  flush();
  return result == 1;
}

bool TlsStream::flush() {
  if (sent_ < ciphertext_.size()) {
    const iovec rest{&ciphertext_[sent_], ciphertext_.size() - sent_};
    sent_ += Stream::send({&rest, 1});
  }
  if (sent_ < ciphertext_.size()) return false;
  ciphertext_.clear();
  sent_ = 0;
  return true;
}

void TlsStream::encrypt(const std::byte* data, std::size_t size) {
  if (++records_ % records_per_key == 0) SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED);
  const int result = SSL_write(ssl_.get(), data, static_cast<int>(size));
  if (result > 0) return;
  throw_unless_waiting(result);
  throw Error(errc::unreachable, "TLS has failed: it takes no more data");
}

std::size_t TlsStream::send(std::span<const iovec> pieces) {
  if (!flush()) return 0;
  std::size_t taken = 0;
  for (const iovec& piece : pieces) {
    for (Bytes rest(static_cast<const std::byte*>(piece.iov_base), piece.iov_len); !rest.empty();) {
      const Bytes part = rest.first(std::min(rest.size(), record_size - gathered_.size()));
      rest = rest.subspan(part.size());
      taken += part.size();
      if (part.size() == record_size) {
        encrypt(part.data(), part.size());
      } else {
        gathered_.insert(gathered_.end(), part.begin(), part.end());
        if (gathered_.size() < record_size) continue;
        encrypt(gathered_.data(), record_size);
        gathered_.clear();
      }
      if (ciphertext_.size() >= tls_batch && !flush()) return taken;
    }
  }
  if (!gathered_.empty()) encrypt(gathered_.data(), gathered_.size());
  gathered_.clear();
  flush();
  return taken;
}

std::size_t TlsStream::receive(std::span<const iovec> pieces) {
  if (failure_) throw Error(*failure_);
  // An error that the program left on this thread's queue would be taken for this call's.
  ERR_clear_error();
  starved_ = false;
  std::size_t got = 0;
  for (const iovec& piece : pieces) {
    for (std::size_t done = 0; done < piece.iov_len;) {
      // Return what has come. Another read would most often be a system call that finds nothing.
      if (got != 0 && SSL_has_pending(ssl_.get()) == 0) return got;
      std::size_t size = 0;
      if (SSL_read_ex(ssl_.get(), static_cast<std::byte*>(piece.iov_base) + done,
                      piece.iov_len - done, &size) != 1) {
        try {
          throw_unless_waiting(0);
          starved_ = true;
        } catch (const Error& error) {
          // What came before the failure is delivered first.
          if (got == 0) throw;
          failure_ = error;
        }
        return got;
      }
      done += size;
      got += size;
    }
  }
  return got;
}

}  // namespace

std::unique_ptr<Stream> make_tls_stream(Fd socket, Role role, const Proof& key) {
  return std::make_unique<TlsStream>(std::move(socket), role, key);
}

}  // namespace farpoint::detail
