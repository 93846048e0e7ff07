// Stores the files of saved VMs in S3. The registry lists them, by the names that they have on
// every host.
//
// An upload has a folder of its own, which holds the file's pieces and a manifest that lists them,
// each under its SHA-256. That of the manifest is the file's address. A folder is on record as an
// "upload" before it is written, then as a "layer", and as an "upload" again until it is removed.
// Since no folder is used twice, removing one cannot harm an upload of the same bytes.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "agent/async/keyed_mutex.h"
#include "agent/async/worker.h"
#include "agent/fleet/registry.h"
#include "agent/fleet/s3.h"
#include "agent/store/files.h"

namespace mayfly::agent::fleet {

/// The files in a record's "stack", if it has one.
std::vector<std::string> files_named_in(const base::Value& record);

class LayerStore {
 public:
  LayerStore(Registry& registry, S3& s3, Files& files)
      : registry_(registry), s3_(s3), files_(files) {}

  bool has_all(const std::vector<FileRef>& files) const;

  Task<> upload_missing(std::vector<std::string> names);

  /// Makes an update depend on these files being in the store, and keeps a collection that has not
  /// seen the update from removing them. Returns false if one is missing already.
  bool pin(Registry::Update& update, const std::vector<std::string>& names) const;

  /// Downloads those that this host lacks.
  Task<> fetch(std::vector<FileRef> files);

  /// The next fetch() replaces these files, if the store has them.
  void distrust(const std::vector<FileRef>& files);

  /// Zero for a file that is not in the store.
  std::uint64_t bytes_of(const std::string& name) const;

  /// Removes the layers that no record of these kinds names, and has not for `grace`. Returns their
  /// number.
  Task<std::size_t> collect(std::vector<std::string> kinds, std::chrono::seconds grace);

  /// Counts the bytes as they are before compression.
  std::uint64_t fetched_bytes() const { return fetched_bytes_; }

 private:
  Task<> upload(FileRef file);
  Task<> download(FileRef file);
  Task<std::string> put_pieces(const StoredFile& file, const std::string& folder);
  Task<std::string> put_object(const std::string& folder, std::string bytes);
  Task<std::string> get_object(const std::string& folder, std::string hash);
  Task<> note_upload(std::string folder, base::WallTime abandoned_at);
  Task<> remove_abandoned();

  Registry& registry_;
  S3& s3_;
  Files& files_;
  Worker worker_;
  /// By file name, because the forks of one snapshot all want the same files at once.
  KeyedMutex busy_;
  std::set<std::string> distrusted_;
  std::uint64_t fetched_bytes_ = 0;
};

}  // namespace mayfly::agent::fleet
