#include "agent/store/vault.h"

#include <algorithm>
#include <vector>

#include <nlohmann/json.hpp>
#include <openssl/evp.h>

#include "agent/async/log.h"
#include "agent/net/base64.h"
#include "base/error.h"
#include "base/file.h"
#include "base/random.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

/// After it come the nonce, the encrypted bytes and the tag, together in base64.
constexpr std::string_view kSealVersion = "v1:";
constexpr std::size_t kVaultKeyBytes = 32;
constexpr std::size_t kNonceBytes = 12;
constexpr std::size_t kTagBytes = 16;

std::string random_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  base::fill_random(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

/// AES-256-GCM, in place. Encrypting fills `tag`, and decrypting checks it.
bool run_cipher(bool encrypt, std::string_view key, std::string_view nonce, std::string_view owner,
                std::string& text, std::string& tag) {
  const std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)> owned(::EVP_CIPHER_CTX_new(),
                                                                         ::EVP_CIPHER_CTX_free);
  EVP_CIPHER_CTX* const cipher = owned.get();
  const auto in = [](std::string_view bytes) {
    return reinterpret_cast<const unsigned char*>(bytes.data());
  };
  auto* const out = reinterpret_cast<unsigned char*>(text.data());
  int count = 0;
  return cipher != nullptr &&
         ::EVP_CipherInit_ex(cipher, ::EVP_aes_256_gcm(), nullptr, in(key), in(nonce), encrypt) ==
             1 &&
         ::EVP_CipherUpdate(cipher, nullptr, &count, in(owner), static_cast<int>(owner.size())) ==
             1 &&
         ::EVP_CipherUpdate(cipher, out, &count, out, static_cast<int>(text.size())) == 1 &&
         (encrypt ||
          ::EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, kTagBytes, tag.data()) == 1) &&
         ::EVP_CipherFinal_ex(cipher, out + count, &count) == 1 &&
         (!encrypt ||
          ::EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, kTagBytes, tag.data()) == 1);
}

/// `Json` is base::Json, const or not.
template <typename Json>
std::vector<Json*> envs_in(Json& record) {
  std::vector<Json*> found;
  if (record.contains("env")) {
    found.push_back(&record.at("env"));
  }
  for (const char* part : {"heritage", "model"}) {
    if (record.contains(part)) {
      std::ranges::copy(envs_in(record.at(part)), std::back_inserter(found));
    }
  }
  return found;
}

bool is_clear_env(const base::Json* env) { return env->is_object() && !env->empty(); }

}  // namespace

Vault Vault::with_key(std::string key) {
  Vault vault{Path()};
  vault.key_file_ = "MAYFLY_FLEET_KEY";
  vault.key_ = std::move(key);
  return vault;
}

const std::string& Vault::key() {
  if (key_.empty()) {
    const auto key = from_base64(base::read_file(key_file_, base::kMiB));
    if (!key || key->size() != kVaultKeyBytes) {
      base::fail(
          base::ErrorKind::kCorrupt,
          "the key in {} is damaged. Restore it, or remove it and give up the stored secrets",
          key_file_.string());
    }
    key_ = *key;
  }
  return key_;
}

std::string Vault::seal_text(std::string text, std::string_view owner) {
  if (key_.empty() && !exists(key_file_)) {
    base::replace_file(key_file_, to_base64(random_bytes(kVaultKeyBytes)) + "\n");
  }
  const std::string nonce = random_bytes(kNonceBytes);
  std::string tag(kTagBytes, '\0');
  if (!run_cipher(true, key(), nonce, owner, text, tag)) {
    base::fail(base::ErrorKind::kSystem, "cannot encrypt the secrets: OpenSSL refused AES-256-GCM");
  }
  return std::string(kSealVersion) + to_base64(nonce + text + tag);
}

std::string Vault::open_text(std::string_view sealed, std::string_view owner) {
  const auto bytes = sealed.starts_with(kSealVersion)
                         ? from_base64(sealed.substr(kSealVersion.size()))
                         : std::nullopt;
  if (!bytes || bytes->size() <= kNonceBytes + kTagBytes) {
    base::fail(base::ErrorKind::kCorrupt,
               "the stored secrets of {} are damaged, or from a newer release", owner);
  }
  if (key_.empty() && !exists(key_file_)) {
    base::fail(base::ErrorKind::kCorrupt,
               "the stored secrets of {} need the key {}, which is missing", owner,
               key_file_.string());
  }
  std::string text = bytes->substr(kNonceBytes, bytes->size() - kNonceBytes - kTagBytes);
  std::string tag = bytes->substr(bytes->size() - kTagBytes);
  if (!run_cipher(false, key(), bytes->substr(0, kNonceBytes), owner, text, tag)) {
    base::fail(base::ErrorKind::kCorrupt,
               "the stored secrets of {} are damaged, or were not sealed with the key in {}", owner,
               key_file_.string());
  }
  return text;
}

std::string seal_env(std::string_view json, Vault& vault, std::string_view owner) {
  // A record that has no variables is not even parsed.
  if (!json.contains(R"("env":{")")) {
    return std::string(json);
  }
  base::Json record = base::Value::parse_json(json, "a record").json();
  for (base::Json* env : envs_in(record)) {
    if (is_clear_env(env)) {
      *env = vault.seal_text(base::to_json_text(*env), owner);
    }
  }
  return base::to_json_text(record);
}

base::Value open_env(base::Value stored, Vault& vault, std::string_view owner) {
  if (!has_sealed_env(stored)) {
    return stored;
  }
  base::Json record = stored.json();
  for (base::Json* env : envs_in(record)) {
    try {
      if (env->is_string()) {
        const std::string text = vault.open_text(env->get<std::string>(), owner);
        *env = base::Value::parse_json(text, "the stored variables").json();
      }
    } catch (const base::Error& error) {
      log_warning(fmt::format("{} goes on without its variables: {}", owner, error.what()));
      *env = base::Json::object();
    }
  }
  return base::Value::parse_json(base::to_json_text(record), owner);
}

bool has_sealed_env(const base::Value& stored) {
  return std::ranges::any_of(envs_in(stored.json()), &base::Json::is_string);
}

bool has_clear_env(const base::Value& stored) {
  return std::ranges::any_of(envs_in(stored.json()), is_clear_env);
}

}  // namespace mayfly::agent
