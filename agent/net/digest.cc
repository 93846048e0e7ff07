#include "agent/net/digest.h"

#include <boost/algorithm/hex.hpp>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "base/error.h"

namespace mayfly::agent {

std::string sha256(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  ::SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
           reinterpret_cast<unsigned char*>(digest.data()));
  return to_hex(digest);
}

std::string hmac(std::string_view key, std::string_view bytes) {
  std::string code(SHA256_DIGEST_LENGTH, '\0');
  if (::HMAC(::EVP_sha256(), key.data(), static_cast<int>(key.size()),
             reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
             reinterpret_cast<unsigned char*>(code.data()), nullptr) == nullptr) {
    base::fail(base::ErrorKind::kSystem, "OpenSSL refused HMAC-SHA-256");
  }
  return code;
}

std::string to_hex(std::string_view bytes) {
  return boost::algorithm::hex_lower(std::string(bytes));
}

}  // namespace mayfly::agent
