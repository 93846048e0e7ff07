#include "image/manifest.h"

#include <array>

#include <nlohmann/json.hpp>
#include <openssl/sha.h>

#include "base/file.h"
#include "base/json.h"
#include "image/budget.h"
#include "image/path.h"

namespace mayfly::image {
namespace {

constexpr std::string_view kDigestPrefix = "sha256:";

std::string digest_of(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  ::SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), hash.data());
  std::string digest(kDigestPrefix);
  for (const unsigned char byte : hash) {
    digest += fmt::format("{:02x}", byte);
  }
  return digest;
}

Blob blob_of(const base::Value& descriptor, const std::string& folder) {
  const std::string digest = descriptor["digest"].string();
  if (!digest.starts_with(kDigestPrefix) ||
      digest.size() != kDigestPrefix.size() + std::size_t{2} * SHA256_DIGEST_LENGTH ||
      digest.find_first_not_of("0123456789abcdef", kDigestPrefix.size()) != std::string::npos) {
    base::fail(base::ErrorKind::kInvalid, "the image's manifest has {} for a SHA-256 digest",
               in_quotes(digest));
  }
  return {.digest = digest, .file = folder + "/" + digest.substr(kDigestPrefix.size())};
}

std::string text_or_empty(const base::Value& object, std::string_view key) {
  const auto value = object.find(key);
  return value ? value->string() : "";
}

void read_config(const std::string& file, Manifest& manifest) {
  const auto document =
      base::Value::parse_json(base::read_file(file, kMaxDocumentBytes), "the image's config");
  const std::string platform =
      text_or_empty(document, "os") + "/" + text_or_empty(document, "architecture");
  if (platform != "linux/amd64") {
    base::fail(base::ErrorKind::kInvalid, "the image is for {}, and a sandbox runs linux/amd64",
               in_quotes(platform));
  }
  const auto config = document.find("config");
  if (!config) {
    return;
  }
  manifest.user = text_or_empty(*config, "User");
  manifest.workdir = text_or_empty(*config, "WorkingDir");
  if (const auto env = config->find("Env")) {
    for (const base::Value& item : env->items()) {
      const std::string& setting = item.string();
      // To Docker, a name with no value means that the variable is not set.
      if (setting.contains('=') && !setting.starts_with('=')) {
        manifest.env.push_back(setting);
      }
    }
  }
}

}  // namespace

Manifest read_manifest(const std::string& folder) {
  const std::string text = base::read_file(folder + "/manifest.json", kMaxDocumentBytes);
  const auto document = base::Value::parse_json(text, "the image's manifest");
  if (document.find("fsLayers")) {
    base::fail(base::ErrorKind::kInvalid,
               "the image has a manifest of Docker's schema 1. Convert it with "
               "`skopeo copy --format v2s2`");
  }
  Manifest manifest{.digest = digest_of(text)};
  read_config(blob_of(document["config"], folder).file, manifest);
  if (const auto layers = document.find("layers")) {
    for (const base::Value& layer : layers->items()) {
      manifest.layers.push_back(blob_of(layer, folder));
    }
  }
  Allowance(kMaxLayers, "layers").spend(manifest.layers.size());
  return manifest;
}

std::string summary_of(const Manifest& manifest) {
  std::vector<std::string> digests = {manifest.digest};
  for (const Blob& layer : manifest.layers) {
    digests.push_back(layer.digest);
  }
  return base::to_json_text({{"env", manifest.env},
                             {"user", manifest.user},
                             {"workdir", manifest.workdir},
                             {"digests", digests}});
}

}  // namespace mayfly::image
