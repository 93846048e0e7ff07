#include "tests/image/samples.h"

#include <archive.h>
#include <archive_entry.h>

#include <array>
#include <filesystem>
#include <numeric>

#include <openssl/sha.h>

#include "base/file.h"
#include "base/random.h"
#include "image/disk.h"
#include "image/layer.h"

namespace mayfly::image {
namespace {

std::string in_tar_blocks(std::string bytes) {
  bytes.resize((bytes.size() + 511) / 512 * 512);
  return bytes;
}

std::string ustar_of(const TarEntry& entry) {
  std::string header(512, '\0');
  const auto put = [&](std::size_t offset, const std::string& text) {
    text.copy(&header[offset], text.size());
  };
  put(0, entry.path.substr(0, 100));
  put(100, fmt::format("{:07o}", entry.mode));
  put(124, fmt::format("{:011o}", entry.contents.size()));
  put(148, std::string(8, ' ') + entry.type + entry.target.substr(0, 100));
  put(257, "ustar");
  put(263, "00");
  const auto* bytes = reinterpret_cast<const unsigned char*>(header.data());
  put(148, fmt::format("{:06o}", std::accumulate(bytes, bytes + 512, 0)) + '\0');
  return in_tar_blocks(header + entry.contents);
}

std::string pax_of(const TarEntry& entry) {
  auto records = entry.pax;
  if (entry.path.size() > 100) {
    records["path"] = entry.path;
  }
  if (entry.target.size() > 100) {
    records["linkpath"] = entry.target;
  }
  std::string text;
  for (const auto& [key, value] : records) {
    // The length counts its own digits, which are always six here.
    text += fmt::format("{:06} {}={}\n", key.size() + value.size() + 9, key, value);
  }
  return text.empty() ? "" : ustar_of({.path = "pax", .contents = text, .type = 'x'});
}

std::string config_of(const SampleImage& image) {
  std::string ids;
  for (const std::string& layer : image.layers) {
    ids += fmt::format(R"({}"{}")", ids.empty() ? "" : ",", sha256_of(layer));
  }
  return fmt::format(
      R"({{"os":"{}","architecture":"{}","config":{},"rootfs":{{"type":"layers","diff_ids":[{}]}}}})",
      image.os, image.architecture, image.config, ids);
}

}  // namespace

TempFolder::TempFolder()
    : path_(std::filesystem::temp_directory_path() / ("mayfly-image-" + base::random_hex(6))) {
  std::filesystem::create_directory(path_);
}

TempFolder::~TempFolder() { std::filesystem::remove_all(path_); }

TarEntry a_folder(const std::string& path, unsigned mode) {
  return {.path = path, .type = '5', .mode = mode};
}

TarEntry a_symlink(const std::string& path, const std::string& target) {
  return {.path = path, .type = '2', .target = target};
}

TarEntry a_hard_link(const std::string& path, const std::string& target) {
  return {.path = path, .type = '1', .target = target};
}

TarEntry a_sparse_file(const std::string& path, std::uint64_t size,
                       const std::map<std::uint64_t, std::string>& parts) {
  std::string map = fmt::format("{}\n", parts.size());
  std::string stored;
  for (const auto& [offset, bytes] : parts) {
    map += fmt::format("{}\n{}\n", offset, bytes.size());
    stored += bytes;
  }
  return {.path = path,
          .contents = in_tar_blocks(map) + stored,
          .pax = {{"GNU.sparse.major", "1"},
                  {"GNU.sparse.minor", "0"},
                  {"GNU.sparse.realsize", std::to_string(size)}}};
}

std::string tar_of(const Layer& entries) {
  std::string tar;
  for (const TarEntry& entry : entries) {
    tar += pax_of(entry) + ustar_of(entry);
  }
  return tar + std::string(1024, '\0');
}

std::string compressed(const std::string& bytes, const char* filter) {
  std::string result(bytes.size() + 4096, '\0');
  std::size_t size = 0;
  archive* writer = ::archive_write_new();
  ::archive_write_add_filter_by_name(writer, filter);
  ::archive_write_set_format_raw(writer);
  ::archive_write_open_memory(writer, result.data(), result.size(), &size);
  archive_entry* entry = ::archive_entry_new();
  ::archive_entry_set_filetype(entry, AE_IFREG);
  ::archive_write_header(writer, entry);
  ::archive_write_data(writer, bytes.data(), bytes.size());
  ::archive_entry_free(entry);
  ::archive_write_free(writer);
  return result.substr(0, size);
}

std::string sha256_of(const std::string& bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  ::SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), hash.data());
  std::string digest = "sha256:";
  for (const unsigned char byte : hash) {
    digest += fmt::format("{:02x}", byte);
  }
  return digest;
}

void put_file(const std::string& path, const std::string& bytes) {
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  base::write_all(base::open_file(path, O_WRONLY | O_CREAT | O_TRUNC).get(), bytes, path);
}

std::string disk_of(const TempFolder& folder, const std::vector<std::string>& layers,
                    std::optional<std::uint64_t> size, Budget budget) {
  Spool spool(folder.path());
  Tree tree(budget);
  for (const std::string& layer : layers) {
    put_file(folder / "layer", layer);
    apply_layer(folder / "layer", tree, spool, budget);
  }
  add_lost_and_found(tree);
  std::string file = folder / base::random_hex(6);
  write_disk(tree, spool, file, size);
  return file;
}

std::vector<std::string> put_oci_layout(const std::string& folder, const SampleImage& image,
                                        const char* filter) {
  const auto put_blob = [&](const std::string& type, const std::string& bytes) {
    put_file(folder + "/blobs/sha256/" + sha256_of(bytes).substr(7), bytes);
    return fmt::format(R"("mediaType":"application/vnd.oci.image.{}","digest":"{}","size":{})",
                       type, sha256_of(bytes), bytes.size());
  };
  std::vector<std::string> digests;
  std::string layers;
  for (const std::string& layer : image.layers) {
    const std::string bytes = compressed(layer, filter);
    digests.push_back(sha256_of(bytes));
    layers += fmt::format("{}{{{}}}", layers.empty() ? "" : ",",
                          put_blob(std::string("layer.v1.tar+") + filter, bytes));
  }
  const std::string manifest = fmt::format(R"({{"schemaVersion":2,"config":{{{}}},"layers":[{}]}})",
                                           put_blob("config.v1+json", config_of(image)), layers);
  digests.insert(digests.begin(), sha256_of(manifest));
  put_file(folder + "/oci-layout", R"({"imageLayoutVersion":"1.0.0"})");
  put_file(folder + "/index.json",
           R"({"schemaVersion":2,"manifests":[{)" + put_blob("manifest.v1+json", manifest) +
               R"(,"annotations":{"org.opencontainers.image.ref.name":"v1"}}]})");
  return digests;
}

void put_docker_archive(const std::string& file, const SampleImage& image) {
  Layer entries = {{"config.json", config_of(image)}};
  std::string names;
  for (const std::string& layer : image.layers) {
    entries.push_back({fmt::format("{}.tar", entries.size()), layer});
    names += fmt::format(R"({}"{}")", names.empty() ? "" : ",", entries.back().path);
  }
  entries.push_back({"manifest.json", R"([{"Config":"config.json","Layers":[)" + names + "]}]"});
  put_file(file, tar_of(entries));
}

}  // namespace mayfly::image
