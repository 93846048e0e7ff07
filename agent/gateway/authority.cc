#include "agent/gateway/authority.h"

#include <array>

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "agent/async/worker.h"
#include "agent/net/tls.h"
#include "base/error.h"
#include "base/file.h"
#include "base/random.h"
#include "base/units.h"

namespace mayfly::agent::gateway {
namespace {

/// A guest's clock may be behind.
constexpr int kDaysBackdated = 30;
constexpr int kDaysOfServer = 30;
constexpr int kDaysOfAuthority = 30 * 365;

void require_made(bool made) {
  if (!made) {
    base::fail(base::ErrorKind::kSystem, "cannot make a certificate: {}", last_tls_error());
  }
}

/// Not yet signed. Its host goes in an extension: a common name has room for only 64 bytes.
Identity draft_identity(const std::string& common_name, int days) {
  Identity draft;
  draft.key.reset(::EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), ::EVP_PKEY_free);
  draft.certificate.reset(::X509_new(), ::X509_free);
  require_made(draft.key && draft.certificate);
  X509* const certificate = draft.certificate.get();
  std::uint64_t serial = 0;
  base::fill_random(std::as_writable_bytes(std::span(&serial, 1)));
  const auto* name = reinterpret_cast<const unsigned char*>(common_name.c_str());
  require_made(
      ::X509_set_version(certificate, X509_VERSION_3) &&
      ::ASN1_INTEGER_set_uint64(::X509_get_serialNumber(certificate), serial | 1) &&
      ::X509_time_adj_ex(::X509_getm_notBefore(certificate), -kDaysBackdated, 0, nullptr) &&
      ::X509_time_adj_ex(::X509_getm_notAfter(certificate), days, 0, nullptr) &&
      ::X509_NAME_add_entry_by_NID(::X509_get_subject_name(certificate), NID_commonName,
                                   MBSTRING_ASC, name, -1, -1, 0) &&
      ::X509_set_pubkey(certificate, draft.key.get()));
  return draft;
}

void sign_identity(const Identity& subject, const Identity& issuer,
                   std::initializer_list<std::pair<int, const char*>> extensions) {
  X509* const certificate = subject.certificate.get();
  require_made(
      ::X509_set_issuer_name(certificate, ::X509_get_subject_name(issuer.certificate.get())));
  X509V3_CTX context{};
  ::X509V3_set_ctx(&context, issuer.certificate.get(), certificate, nullptr, nullptr, 0);
  for (const auto& [kind, value] : extensions) {
    const std::shared_ptr<X509_EXTENSION> extension(
        ::X509V3_EXT_nconf_nid(nullptr, &context, kind, value), ::X509_EXTENSION_free);
    require_made(extension && ::X509_add_ext(certificate, extension.get(), -1));
  }
  require_made(::X509_sign(certificate, issuer.key.get(), ::EVP_sha256()) > 0);
}

template <typename Write>
std::string written_pem(Write write) {
  const std::shared_ptr<BIO> memory(::BIO_new(::BIO_s_mem()), ::BIO_free);
  require_made(memory && write(memory.get()));
  char* text = nullptr;
  const long size = BIO_get_mem_data(memory.get(), &text);
  return {text, static_cast<std::size_t>(size)};
}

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

Identity Identity::make_authority() {
  Identity made =
      draft_identity("mayfly gateway authority " + base::random_hex(6), kDaysOfAuthority);
  sign_identity(made, made,
                {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                 {NID_key_usage, "critical,keyCertSign,cRLSign"},
                 {NID_subject_key_identifier, "hash"}});
  return made;
}

Identity Identity::issue(const std::string& host) const {
  Identity made = draft_identity("mayfly gateway", kDaysOfServer);
  const std::string name = "DNS:" + host;
  sign_identity(made, *this,
                {{NID_basic_constraints, "critical,CA:FALSE"},
                 {NID_key_usage, "critical,digitalSignature"},
                 {NID_ext_key_usage, "serverAuth"},
                 {NID_subject_alt_name, name.c_str()},
                 {NID_subject_key_identifier, "hash"},
                 {NID_authority_key_identifier, "keyid:always"}});
  return made;
}

std::optional<Identity> Identity::from_pem(std::string_view pem) {
  const auto reader = [pem] {
    return std::shared_ptr<BIO>(::BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())),
                                ::BIO_free);
  };
  // Otherwise OpenSSL would ask for a passphrase on the terminal.
  pem_password_cb* const none = [](char*, int, int, void*) { return -1; };
  Identity read;
  read.key.reset(::PEM_read_bio_PrivateKey(reader().get(), nullptr, none, nullptr),
                 ::EVP_PKEY_free);
  read.certificate.reset(::PEM_read_bio_X509(reader().get(), nullptr, none, nullptr), ::X509_free);
  const bool is_whole =
      read.key && read.certificate && ::X509_verify(read.certificate.get(), read.key.get()) == 1;
  ::ERR_clear_error();
  return is_whole ? std::optional(read) : std::nullopt;
}

std::string Identity::key_pem() const {
  return written_pem([this](BIO* out) {
    return ::PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

std::string Identity::certificate_pem() const {
  return written_pem([this](BIO* out) { return ::PEM_write_bio_X509(out, certificate.get()); });
}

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
    co_await run_blocking(load);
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
