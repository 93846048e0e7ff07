// The files of sandboxes and snapshots in the state folder. Each lasts while anything refers to it.
//
// A record is committed after its files are durable, and its files are released after it is
// removed. So a crash can only leave files that nothing refers to, and the next start sweeps those
// away.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "agent/async/worker.h"
#include "agent/store/file_jobs.h"
#include "agent/store/folders.h"
#include "base/fd.h"
#include "snapshot/working_set.h"

namespace mayfly::agent {

/// The first holds what tenants' VMs wrote, and the second the copies of built-in templates.
inline constexpr const char* kLayersFolder = "layers";
inline constexpr const char* kTemplatesFolder = "templates";

class Files;

class StoredFile {
 public:
  StoredFile(Files& files, std::string name, std::string tenant);
  StoredFile(const StoredFile&) = delete;
  ~StoredFile();

  /// Relative to the state folder.
  const std::string& name() const { return name_; }
  Path path() const;
  /// Whether it is part of a built-in template, which belongs to no tenant.
  bool is_built_in() const { return name_.starts_with(kTemplatesFolder); }

  /// Throws kCorrupt if it is missing.
  base::Fd open() const;
  base::Fd create() const;
  /// Instead of create(), gives this name to a file that was opened with O_TMPFILE.
  void link(const base::Fd& nameless) const;

  /// The space that it took when it was last measured, which is charged to its tenant.
  std::uint64_t bytes() const { return bytes_; }
  void measure();

  // A verification is remembered until the file changes or the agent stops. A disk can damage a
  // file without changing it, so a tenant's layer is also read again after a long time out of use.

  /// Throws kCorrupt if the layer is damaged.
  Task<> verify();
  /// The same for an image, whose checksum is in the oldest layer on it. That must be verified.
  Task<> verify_as_image_of(const StoredFile& layer);
  /// For a layer whose checksum has just been computed.
  void note_verified();
  /// Whether verify() has nothing to do. Asking counts as a use.
  bool is_verified();

  /// Of a snapshot's state, once a rehearsal has been asked for: the pages that it touched. They
  /// are remembered until the agent stops.
  std::optional<snapshot::WorkingSet> working_set;

 private:
  FileStamp stamp() const;

  Files& files_;
  std::string name_;
  std::string tenant_;
  std::uint64_t bytes_ = 0;

  std::optional<FileStamp> verified_as_;
  Clock::time_point verified_until_;
  std::optional<std::uint64_t> image_checksum_;
  /// The forks of one snapshot all want the same files at once.
  AsyncMutex verifying_;
};

using FileRef = std::shared_ptr<StoredFile>;

class Files {
 public:
  explicit Files(Path state_folder, Checksummer checksummer = compute_checksum);

  const Checksummer& checksummer() const { return checksummer_; }

  /// The file of that name, which need not exist yet. A template's has no tenant.
  FileRef claim(const std::string& name, const std::string& tenant);

  /// Runs a job that creates, links or unlinks files. Those wait for the journal whenever the disk
  /// is busy, but are short, so they have threads apart from those that read and sync whole layers.
  Task<> create_off_loop(std::function<void()> job) { return creator_.run(std::move(job)); }

  /// An empty file with no name, which disappears with its last descriptor unless it is linked.
  /// A few are made ahead, off the loop.
  base::Fd take_scratch();

  /// Whether a file is deleted with its last reference. This is off at first, so that neither a
  /// start that fails nor a stop removes anything.
  void set_collecting(bool collecting) { collecting_ = collecting; }

  /// How to find the size of a file that only other hosts have, which counts against its tenant
  /// too.
  using Sizer = std::function<std::uint64_t(const std::string& name)>;
  void set_remote_sizer(Sizer sizer) { remote_sizer_ = std::move(sizer); }

  /// Removes every file that is not claimed.
  Task<> sweep();

  /// Files are removed off the loop. This waits for those that have been let go of so far.
  Task<> until_removed() {
    return remover_.run([] {});
  }

  /// Whether no process can write to the file any more, as far as this file system can tell.
  bool is_sealed(const StoredFile& file) const;

  /// Makes the names of new layers durable.
  Task<> sync();

  std::uint64_t bytes_of(const std::string& tenant) const;
  std::uint64_t total_bytes() const;
  std::size_t layer_count() const;

 private:
  friend class StoredFile;

  void remove(const std::string& name);
  base::Fd make_scratch() const;
  void restock();
  void finish_removal(const std::string& name);

  Path folder_;
  Checksummer checksummer_;
  base::Fd layers_;
  bool has_leases_ = false;
  bool collecting_ = false;
  Sizer remote_sizer_;
  std::map<std::string, std::weak_ptr<StoredFile>> claimed_;
  std::map<std::string, std::uint64_t> bytes_by_tenant_;
  /// The names that are about to be unlinked. The remover shares them.
  std::map<std::string, std::shared_ptr<std::once_flag>> removals_;
  std::mutex removals_mutex_;
  /// The creator shares these two.
  std::vector<base::Fd> scratch_;
  bool is_restocking_ = false;
  std::mutex scratch_mutex_;
  Worker creator_{4};
  Worker syncer_;
  Worker remover_;
};

}  // namespace mayfly::agent
