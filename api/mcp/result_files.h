// The files and plots of results, kept for a while at addresses that cannot be guessed.
//
// All files of one result lie end to end in one nameless file, and a link names a range of it.
// The range is signed, so that a link to one file gives no other.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/async/worker.h"
#include "agent/hosting/client.h"
#include "agent/store/folders.h"
#include "api/server/exchange.h"
#include "api/wire/mcp.h"
#include "base/random.h"

namespace mayfly::api::mcp {

using agent::Task;
// This door speaks in the messages, sessions and specs that agent/hosting declares.
using namespace agent::hosting;

class FileLinks {
 public:
  static constexpr std::chrono::minutes kLifetime{60};
  /// Of one tenant. Its oldest make way for new ones.
  static constexpr std::uint64_t kMaxBytes = base::kGiB;
  static constexpr std::size_t kMaxBundles = 256;

  struct Bundle {
    std::string id;
    std::string tenant;
    agent::Clock::time_point end;
    base::Fd file;
    std::uint64_t size = 0;
    std::string key = base::random_hex(16);

    /// START-END-SIGNATURE
    std::string signed_range(std::uint64_t start, std::uint64_t stop) const;
    /// The path of a link to the bytes from `start` to the present end.
    std::string path_from(std::uint64_t start, std::string_view name) const;
    void truncate(std::uint64_t new_size);
  };

  FileLinks(agent::Path folder, std::string id_prefix)
      : folder_(std::move(folder)), id_prefix_(std::move(id_prefix)) {}

  std::shared_ptr<Bundle> add(const std::string& tenant);
  Task<> append(std::shared_ptr<Bundle> bundle, std::string bytes);

  /// Replies with the file. Throws kNotFound.
  Task<> send(Exchange& exchange, std::string id, std::string range);

  Task<> drop_expired_periodically();

 private:
  void drop_expired();
  void make_room(const std::string& tenant);

  agent::Path folder_;
  std::string id_prefix_;
  /// Oldest first.
  std::list<std::shared_ptr<Bundle>> bundles_;
  agent::Worker disk_;
};

/// The MIME type of an image that models can see, going by its first bytes. Empty for all else.
std::string_view image_type_of(std::string_view start);

/// Those of one result. The images among them are also kept for the model.
class ResultFiles {
 public:
  /// Some clients refuse a result of over 1 MB.
  static constexpr std::size_t kMaxImageBytes = 700'000;
  static constexpr std::size_t kMaxImages = 20;
  static constexpr std::size_t kMaxListBytes = 8 * base::kMiB;

  struct File {
    std::string path;
    /// It was drawn, not saved, so its name is ours.
    bool is_plot = false;
    std::uint64_t size = 0;
    std::string url;
  };

  ResultFiles(FileLinks& links, const Client& client) : links_(links), client_(client) {}

  Task<> start_file(std::string path, bool is_plot);
  Task<> append(std::string bytes);

  /// Ends the last file, and stores the list.
  Task<> finish();

  const std::vector<File>& files() const { return files_; }
  const std::vector<std::string>& images() const { return images_; }
  /// Where all of files() are listed, as JSON. Empty if there are none.
  const std::string& list_url() const { return list_url_; }
  /// Lines about what was left out.
  std::string notes() const;

 private:
  Task<> store(std::string bytes);
  Task<> end_file();
  void keep_if_image(std::string bytes);

  FileLinks& links_;
  const Client& client_;
  /// A tenant's newer results may displace it.
  std::optional<std::weak_ptr<FileLinks::Bundle>> bundle_;

  std::optional<File> file_;
  std::uint64_t file_start_ = 0;
  /// As much of the file as an image may have, and a byte more.
  std::string file_head_;

  std::vector<File> files_;
  std::vector<std::string> images_;
  std::size_t image_bytes_ = 0;
  std::string list_;
  std::string list_url_;
  std::size_t unseen_images_ = 0;
  std::size_t lost_files_ = 0;
  std::string first_loss_;
};

}  // namespace mayfly::api::mcp
