// A self-signed certificate for "localhost" and its key, in files that last for one test.
#pragma once

#include <filesystem>
#include <memory>

#include <gtest/gtest.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include "base/random.h"

namespace mayfly::tests {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

inline void make_certificate(const std::filesystem::path& certificate_file,
                             const std::filesystem::path& key_file,
                             const char* passphrase = nullptr) {
  const Owned<EVP_PKEY> key(::EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), ::EVP_PKEY_free);
  const Owned<X509> certificate(::X509_new(), ::X509_free);
  X509_NAME* const name = ::X509_get_subject_name(certificate.get());
  ::X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>("localhost"), -1, -1, 0);
  ::X509_set_issuer_name(certificate.get(), name);
  ::X509_gmtime_adj(::X509_getm_notBefore(certificate.get()), -3600);
  ::X509_gmtime_adj(::X509_getm_notAfter(certificate.get()), 3600);
  ::X509_set_pubkey(certificate.get(), key.get());
  ::X509_sign(certificate.get(), key.get(), ::EVP_sha256());
  Owned<BIO> file(::BIO_new_file(certificate_file.c_str(), "w"), ::BIO_free_all);
  ::PEM_write_bio_X509(file.get(), certificate.get());
  file.reset(::BIO_new_file(key_file.c_str(), "w"));
  ::PEM_write_bio_PrivateKey(file.get(), key.get(), passphrase ? ::EVP_aes_128_cbc() : nullptr,
                             nullptr, 0, nullptr, const_cast<char*>(passphrase));
}

struct CertificateFiles {
  CertificateFiles() {
    std::filesystem::create_directory(folder);
    make_certificate(certificate, key);
  }
  CertificateFiles(const CertificateFiles&) = delete;
  ~CertificateFiles() {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }

  const std::filesystem::path folder =
      std::filesystem::path(testing::TempDir()) / base::random_hex(8);
  const std::filesystem::path certificate = folder / "certificate.pem";
  const std::filesystem::path key = folder / "key.pem";
};

}  // namespace mayfly::tests
