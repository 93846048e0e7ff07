// Makes the keys and certificates of the authority, in the form that the strictest clients want.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <openssl/types.h>

namespace mayfly::agent::gateway {

struct Identity {
  std::shared_ptr<EVP_PKEY> key;
  std::shared_ptr<X509> certificate;

  static Identity make_authority();

  /// Nothing unless it holds a key and a certificate that the key has signed.
  static std::optional<Identity> from_pem(std::string_view pem);

  /// A server's, for the name `host`, under this one. It is good for a month.
  Identity issue(const std::string& host) const;

  std::string key_pem() const;
  std::string certificate_pem() const;
};

}  // namespace mayfly::agent::gateway
