#include "agent/gateway/authority.h"

#include <array>

#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "agent/async/worker.h"
#include "base/error.h"
#include "base/file.h"
#include "base/units.h"

namespace mayfly::agent::gateway {
namespace {

/// As ALPN lists protocols: the only one in which the gateway can find headers.
constexpr std::array<unsigned char, 9> kOnlyHttp1 = {8, 'h', 't', 't', 'p', '/', '1', '.', '1'};

Identity load_or_make_authority(const Path& file) {
  if (!exists(file)) {
    const Identity made = Identity::make_authority();
    base::replace_file(file, made.key_pem() + made.certificate_pem());
  }
  std::optional<Identity> kept = Identity::from_pem(base::read_file(file, base::kMiB));
  if (!kept) {
    base::fail(base::ErrorKind::kCorrupt,
               "the certificate authority in {} is damaged. Restore it, or remove it to have a new "
               "one made",
               file.string());
  }
  return *std::move(kept);
}

int choose_http1(SSL*, const unsigned char** chosen, unsigned char* size,
                 const unsigned char* offered, unsigned offered_size, void*) {
  unsigned char* match = nullptr;
  const int outcome = ::SSL_select_next_proto(&match, size, kOnlyHttp1.data(), kOnlyHttp1.size(),
                                              offered, offered_size);
  *chosen = match;
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

TlsContext context_for_guests() {
  TlsContext context = make_tls_context(TlsRole::kServer);
  ::SSL_CTX_set_alpn_select_cb(context.get(), choose_http1, nullptr);
  // Every sandbox shares this context, so it must remember nothing of any.
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  ::SSL_CTX_set_options(context.get(), SSL_OP_NO_TICKET);
  ::SSL_CTX_set_num_tickets(context.get(), 0);
  return context;
}

TlsContext context_for_servers(const Path& trusted) {
  TlsContext context = make_tls_context(TlsRole::kClient);
  ::SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  if (trusted.empty()) {
    ::SSL_CTX_set_default_verify_paths(context.get());
  } else if (::SSL_CTX_load_verify_file(context.get(), trusted.c_str()) != 1) {
    base::fail(base::ErrorKind::kInvalid,
               "the egress-ca-file {} must be a readable file of certificates in PEM ({})",
               trusted.string(), last_tls_error());
  }
  return context;
}

}  // namespace

const Identity& Authority::identity() {
  if (!own_) {
    own_ = load_or_make_authority(file_);
  }
  return *own_;
}

/// A certificate takes well under a millisecond to make again, so all are dropped together.
const Identity& Authority::issued_to(const std::string& host) {
  const base::WallTime now = Clock::wall();
  if (issued_.size() >= kMaxIssued ||
      std::chrono::abs(now - issued_since_) > std::chrono::days(1)) {
    issued_.clear();
    issued_since_ = now;
  }
  if (!issued_.contains(host)) {
    issued_.emplace(host, identity().issue(host));
  }
  return issued_.at(host);
}

const std::string& Authority::certificate() {
  if (certificate_.empty()) {
    certificate_ = identity().certificate_pem();
  }
  return certificate_;
}

TlsSession Authority::server_session_for(const std::string& host) {
  if (!for_guests_) {
    for_guests_ = context_for_guests();
  }
  const Identity& server = issued_to(host);
  TlsSession session = make_tls_session(for_guests_);
  if (::SSL_use_cert_and_key(session.get(), server.certificate.get(), server.key.get(), nullptr,
                             1) != 1) {
    base::fail(base::ErrorKind::kSystem, "cannot stand in for {}: {}", host, last_tls_error());
  }
  return session;
}

Task<TlsSession> Authority::client_session_for(std::string host) {
  const AsyncMutex::Lock lock = co_await loading_.lock();
  if (!for_servers_) {
    // Reading a host's whole list of authorities takes too long for the loop.
    const std::function<void()> load = [this] { for_servers_ = context_for_servers(trusted_); };
    Worker worker;
    co_await worker.run(load);
  }
  TlsSession session = make_tls_session(for_servers_);
  SSL* const ssl = session.get();
  ::SSL_set_hostflags(ssl,
                      X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
  if (::SSL_set1_host(ssl, host.c_str()) != 1 || SSL_set_tlsext_host_name(ssl, host.c_str()) != 1 ||
      ::SSL_set_alpn_protos(ssl, kOnlyHttp1.data(), kOnlyHttp1.size()) != 0) {
    base::fail(base::ErrorKind::kSystem, "cannot set up TLS to {}: {}", host, last_tls_error());
  }
  co_return session;
}

}  // namespace mayfly::agent::gateway
