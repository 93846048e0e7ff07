// Keeps the files and plots of one result behind links, and the images among them for the model.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/hosting/client.h"
#include "api/mcp/file_links.h"

namespace mayfly::api::mcp {

/// The MIME type of an image that models can see, going by its first bytes. Empty for all else.
std::string_view image_type_of(std::string_view start);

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
