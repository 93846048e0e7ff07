#include "agent/fleet/layer_store.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/fleet/layer_pieces.h"
#include "agent/net/digest.h"
#include "base/file.h"
#include "base/random.h"

namespace mayfly::agent::fleet {
namespace {

constexpr const char* kLayerKind = "layer";
constexpr const char* kUploadKind = "upload";
constexpr std::uint32_t kManifestVersion = 1;
constexpr int kFetchTries = 3;

/// An upload that has not ended by then counts as abandoned.
constexpr std::chrono::hours kLongestUpload{6};

std::int64_t milliseconds_at(base::WallTime time) { return time.time_since_epoch().count(); }

bool has_passed(const base::Value& milliseconds, std::chrono::seconds since = {}) {
  return std::cmp_less_equal(milliseconds.integer<std::uint64_t>(),
                             milliseconds_at(Clock::wall() - since));
}

std::string upload_record(base::WallTime abandoned_at) {
  return base::to_json_text({{"abandoned_at_ms", milliseconds_at(abandoned_at)}});
}

}  // namespace

std::vector<std::string> files_named_in(const base::Value& record) {
  const auto stack = record.find("stack");
  if (!stack) {
    return {};
  }
  std::vector<std::string> names = {(*stack)["state"].string(), (*stack)["image"].string()};
  for (const char* layers : {"memory", "disk"}) {
    std::ranges::copy((*stack)[layers].strings(), std::back_inserter(names));
  }
  return names;
}

bool LayerStore::has_all(const std::vector<FileRef>& files) const {
  return std::ranges::all_of(files, [this](const FileRef& file) {
    return registry_.find(kLayerKind, file->name()) != nullptr;
  });
}

Task<> LayerStore::upload_missing(std::vector<std::string> names) {
  for (const std::string& name : names) {
    if (registry_.find(kLayerKind, name) == nullptr) {
      co_await upload(files_.claim(name, ""));
    }
  }
}

Task<> LayerStore::note_upload(std::string folder, base::WallTime abandoned_at) {
  Registry::Update update(registry_);
  update.put(kUploadKind, folder, upload_record(abandoned_at));
  co_await registry_.commit(update);
}

Task<> LayerStore::upload(FileRef file) {
  const KeyedMutex::Lock lock = co_await busy_.lock(file->name());
  if (registry_.find(kLayerKind, file->name()) != nullptr) {
    co_return;
  }
  const std::string folder = base::random_hex(16);
  co_await note_upload(folder, Clock::wall() + kLongestUpload);
  Registry::Update update(registry_);
  update.if_unchanged(kUploadKind, folder).if_unchanged(kLayerKind, file->name());
  std::string address;
  const Failure failure = co_await failure_of(into(address, put_pieces(*file, folder)));
  bool is_stored = false;
  if (!failure) {
    const base::Json layer = {{"address", address},
                              {"folder", folder},
                              {"bytes", file->bytes()},
                              {"used_at_ms", milliseconds_at(Clock::wall())}};
    update.erase(kUploadKind, folder).put(kLayerKind, file->name(), base::to_json_text(layer));
    is_stored = co_await registry_.commit(update);
  }
  if (!is_stored) {
    co_await note_upload(folder, {});
  }
  rethrow(failure);
}

Task<std::string> LayerStore::put_pieces(const StoredFile& file, const std::string& folder) {
  const base::Fd source = file.open();
  base::Json manifest = {{"version", kManifestVersion},
                         {"size", base::file_size(source, file.name())},
                         {"pieces", base::Json::array()}};
  for (std::uint64_t offset = 0;;) {
    std::string piece;
    const auto compress = [&] { piece = read_piece(source, offset); };
    co_await worker_.run(compress);
    if (piece.empty()) {
      break;
    }
    const std::string hash = co_await put_object(folder, std::move(piece));
    manifest["pieces"].push_back(hash);
  }
  co_return co_await put_object(folder, base::to_json_text(manifest));
}

Task<std::string> LayerStore::put_object(const std::string& folder, std::string bytes) {
  std::string hash;
  const auto job = [&] { hash = sha256(bytes); };
  co_await worker_.run(job);
  co_await s3_.put(folder + "/" + hash, std::move(bytes), hash);
  co_return hash;
}

bool LayerStore::pin(Registry::Update& update, const std::vector<std::string>& names) const {
  for (const std::string& name : std::set(names.begin(), names.end())) {
    const Record* layer = registry_.find(kLayerKind, name);
    if (layer == nullptr) {
      return false;
    }
    base::Json used = layer->json.json();
    used["used_at_ms"] = milliseconds_at(Clock::wall());
    update.if_kept(kLayerKind, name).put(kLayerKind, name, base::to_json_text(used));
  }
  return true;
}

Task<> LayerStore::fetch(std::vector<FileRef> files) {
  for (const FileRef& file : files) {
    if (distrusted_.contains(file->name()) || !exists(file->path())) {
      co_await download(file);
    }
  }
}

void LayerStore::distrust(const std::vector<FileRef>& files) {
  for (const FileRef& file : files) {
    if (registry_.find(kLayerKind, file->name()) != nullptr) {
      distrusted_.insert(file->name());
    }
  }
}

Task<> LayerStore::download(FileRef file) {
  const KeyedMutex::Lock lock = co_await busy_.lock(file->name());
  const Record* record = registry_.find(kLayerKind, file->name());
  if (exists(file->path()) && (!distrusted_.contains(file->name()) || record == nullptr)) {
    co_return;
  }
  if (record == nullptr) {
    base::fail(base::ErrorKind::kCorrupt, "{} is neither on this host nor in the fleet's store",
               file->name());
  }
  const std::string folder = record->json["folder"].string();
  const std::string text = co_await get_object(folder, record->json["address"].string());
  const auto manifest = base::Value::parse_json(text, "a layer's manifest");
  if (manifest["version"].integer<std::uint32_t>() != kManifestVersion) {
    base::fail(base::ErrorKind::kCorrupt, "{} was stored by a newer release", file->name());
  }

  const FileRef draft = files_.claim(file->name() + ".draft", "");
  base::Fd target = draft->create();
  base::check(
      ::ftruncate(target.get(), static_cast<off_t>(manifest["size"].integer<std::uint64_t>())),
      "cannot make room for {}", file->name());
  const std::vector<std::string> hashes = manifest["pieces"].strings();
  for (const std::string& hash : hashes) {
    const std::string piece = co_await get_object(folder, hash);
    const auto unpack = [&] { write_piece(target, piece); };
    co_await worker_.run(unpack);
  }
  const auto finish = [&] {
    base::sync_file(target, file->name());
    target = {};
    rename(draft->path(), file->path());
  };
  co_await worker_.run(finish);
  distrusted_.erase(file->name());
  file->measure();
  fetched_bytes_ += file->bytes();
}

Task<std::string> LayerStore::get_object(const std::string& folder, std::string hash) {
  const std::string key = folder + "/" + hash;
  for (int tries = 0; tries < kFetchTries; ++tries) {
    std::optional<std::string> bytes = co_await s3_.get(key);
    bool is_whole = false;
    const auto check = [&] { is_whole = bytes && sha256(*bytes) == hash; };
    co_await worker_.run(check);
    if (is_whole) {
      co_return *std::move(bytes);
    }
    log_warning(fmt::format("{} came from S3 {}", key, bytes ? "damaged" : "as missing"));
  }
  base::fail(base::ErrorKind::kCorrupt,
             "the object {} in S3 is damaged or missing. It was fetched {} times", key,
             kFetchTries);
}

std::uint64_t LayerStore::bytes_of(const std::string& name) const {
  const Record* layer = registry_.find(kLayerKind, name);
  return layer != nullptr ? layer->json["bytes"].integer<std::uint64_t>() : 0;
}

Task<std::size_t> LayerStore::collect(std::vector<std::string> kinds, std::chrono::seconds grace) {
  co_await registry_.catch_up();
  std::set<std::string> named;
  for (const std::string& kind : kinds) {
    for (const auto& [id, record] : registry_.all(kind)) {
      std::ranges::copy(files_named_in(record.json), std::inserter(named, named.end()));
    }
  }
  // All are built before the first is sent, so each depends on the same copy as `named` does.
  std::vector<Registry::Update> removals;
  for (const auto& [name, layer] : registry_.all(kLayerKind)) {
    if (!named.contains(name) && has_passed(layer.json["used_at_ms"], grace)) {
      removals.emplace_back(registry_)
          .if_unchanged(kLayerKind, name)
          .erase(kLayerKind, name)
          .put(kUploadKind, layer.json["folder"].string(), upload_record({}));
    }
  }
  std::size_t count = 0;
  for (const Registry::Update& removal : removals) {
    const bool is_removed = co_await registry_.commit(removal);
    count += is_removed ? 1 : 0;
  }
  co_await remove_abandoned();
  co_return count;
}

Task<> LayerStore::remove_abandoned() {
  std::map<std::string, Registry::Update> abandoned;
  for (const auto& [folder, upload] : registry_.all(kUploadKind)) {
    if (has_passed(upload.json["abandoned_at_ms"])) {
      // This write keeps a host that is still uploading from making it a layer.
      abandoned.try_emplace(folder, registry_)
          .first->second.if_unchanged(kUploadKind, folder)
          .put(kUploadKind, folder, upload_record({}));
    }
  }
  for (const auto& [folder, claim] : abandoned) {
    const bool is_ours = co_await registry_.commit(claim);
    if (is_ours) {
      Registry::Update done(registry_);
      done.if_unchanged(kUploadKind, folder).erase(kUploadKind, folder);
      co_await s3_.remove_folder(folder);
      co_await registry_.commit(done);
    }
  }
}

}  // namespace mayfly::agent::fleet
