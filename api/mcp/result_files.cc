#include "api/mcp/result_files.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "agent/async/failure.h"
#include "base/text.h"

namespace mayfly::api::mcp {

std::string_view image_type_of(std::string_view start) {
  if (start.starts_with("\x89PNG\r\n\x1a\n")) {
    return "image/png";
  }
  if (start.starts_with("\xff\xd8\xff")) {
    return "image/jpeg";
  }
  if (start.starts_with("GIF87a") || start.starts_with("GIF89a")) {
    return "image/gif";
  }
  const bool is_webp =
      start.size() > 12 && start.starts_with("RIFF") && start.substr(8, 4) == "WEBP";
  return is_webp ? "image/webp" : "";
}

Task<> ResultFiles::start_file(std::string path, bool is_plot) {
  co_await end_file();
  file_ = File{std::move(path), is_plot};
  const auto bundle = bundle_ ? bundle_->lock() : nullptr;
  file_start_ = bundle ? bundle->size : 0;
  file_head_.clear();
  co_await append("");
}

Task<> ResultFiles::append(std::string bytes) {
  if (!file_) {
    co_return;
  }
  file_->size += bytes.size();
  file_head_.append(bytes, 0, kMaxImageBytes + 1 - file_head_.size());
  agent::Failure failure;
  if (file_start_ + file_->size > FileLinks::kMaxBytes - kMaxListBytes ||
      list_.size() > kMaxListBytes - base::kMiB) {
    failure.emplace(base::ErrorKind::kTooLarge,
                    "a result's files can have 1 GiB, and their list 7 MiB");
  } else {
    failure = co_await agent::failure_of(store(std::move(bytes)));
  }
  if (!failure) {
    co_return;
  }
  // The code's output, and its other files, are still worth having.
  if (lost_files_++ == 0) {
    first_loss_ = fmt::format("{}: {}", base::printable(file_->path), failure->what());
  }
  file_.reset();
  if (const auto bundle = bundle_ ? bundle_->lock() : nullptr) {
    bundle->truncate(file_start_);
  }
}

Task<> ResultFiles::finish() {
  co_await end_file();
  if (files_.empty()) {
    co_return;
  }
  std::string list = "[" + list_ + "]";
  const std::size_t size = list.size();
  const agent::Failure failure = co_await agent::failure_of(store(std::move(list)));
  if (const auto bundle = bundle_->lock(); bundle && !failure) {
    list_url_ = client_.agent_url + bundle->path_from(bundle->size - size, "files.json");
    co_return;
  }
  lost_files_ += files_.size();
  first_loss_ = fmt::format("{}: {}", base::printable(files_.front().path),
                            failure ? failure->what() : "newer results took its room");
  files_.clear();
}

std::string ResultFiles::notes() const {
  std::string lines;
  if (unseen_images_ > 0) {
    lines += fmt::format("Images that are only linked: {}. A result shows {}, of {} KB in all.\n",
                         unseen_images_, kMaxImages, kMaxImageBytes / 1000);
  }
  if (lost_files_ > 0) {
    lines += fmt::format("Files that could not be returned: {}. The first is {}.\n", lost_files_,
                         first_loss_);
  }
  return lines;
}

Task<> ResultFiles::store(std::string bytes) {
  if (!bundle_) {
    bundle_ = links_.add(client_.caller.tenant);
  }
  const std::shared_ptr<FileLinks::Bundle> bundle = bundle_->lock();
  if (!bundle) {
    base::fail(base::ErrorKind::kOverLimit, "newer results took its room");
  }
  if (!bytes.empty()) {
    co_await links_.append(bundle, std::move(bytes));
  }
}

Task<> ResultFiles::end_file() {
  // This finds out whether the bundle is still there.
  co_await append("");
  if (!file_) {
    co_return;
  }
  File file = *std::exchange(file_, std::nullopt);
  const std::string name = file.path.substr(file.path.rfind('/') + 1);
  file.url = client_.agent_url + bundle_->lock()->path_from(file_start_, name);
  list_ += list_.empty() ? "" : ",";
  list_ += base::to_json_text(
      {{"path", file.path}, {"size", file.size}, {"url", file.url}, {"plot", file.is_plot}});
  files_.push_back(std::move(file));
  keep_if_image(std::move(file_head_));
}

void ResultFiles::keep_if_image(std::string bytes) {
  // A figure that was saved and left open comes twice.
  if (image_type_of(bytes).empty() || std::ranges::count(images_, bytes) > 0) {
    return;
  }
  if (images_.size() == kMaxImages || image_bytes_ + bytes.size() > kMaxImageBytes) {
    ++unseen_images_;
    return;
  }
  image_bytes_ += bytes.size();
  images_.push_back(std::move(bytes));
}

}  // namespace mayfly::api::mcp
