#include "api/mcp/result_files.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include <nlohmann/json.hpp>

#include "agent/async/failure.h"
#include "agent/net/digest.h"
#include "agent/net/url.h"
#include "base/file.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

constexpr std::string_view kLinkedFile = "a linked file";
constexpr std::size_t kSignatureBytes = 8;

}  // namespace

std::string FileLinks::Bundle::signed_range(std::uint64_t start, std::uint64_t stop) const {
  const std::string range = fmt::format("{}-{}", start, stop);
  return range + "-" + agent::to_hex(agent::hmac(key, range).substr(0, kSignatureBytes));
}

std::string FileLinks::Bundle::path_from(std::uint64_t start, std::string_view name) const {
  return fmt::format("{}/{}/{}/{}", kLinksPath, id, signed_range(start, size),
                     agent::url_encoded(name));
}

void FileLinks::Bundle::truncate(std::uint64_t new_size) {
  size = new_size;
  base::check(::ftruncate(file.get(), static_cast<off_t>(size)), "cannot shorten {}", kLinkedFile);
  ::lseek(file.get(), 0, SEEK_END);
}

std::shared_ptr<FileLinks::Bundle> FileLinks::add(const std::string& tenant) {
  bundles_.push_back(std::make_shared<Bundle>(
      Bundle{id_prefix_ + base::random_hex(16), tenant, agent::Clock::now() + kLifetime,
             base::open_file(folder_, O_TMPFILE | O_RDWR)}));
  make_room(tenant);
  return bundles_.back();
}

Task<> FileLinks::append(std::shared_ptr<Bundle> bundle, std::string bytes) {
  const std::function<void()> write = [&] {
    base::write_all(bundle->file.get(), bytes, kLinkedFile);
  };
  co_await disk_.run(write);
  bundle->size += bytes.size();
  make_room(bundle->tenant);
}

Task<> FileLinks::send(Exchange& exchange, std::string id, std::string range) {
  drop_expired();
  const auto found = std::ranges::find(bundles_, id, &Bundle::id);
  std::uint64_t next = 0;
  std::uint64_t end = 0;
  // A text that is not START-END-SIGNATURE differs from the signed range of any two numbers.
  const char* last = range.data() + range.size();
  std::from_chars(range.data(), last, next);
  std::from_chars(range.data() + (range.find('-') + 1), last, end);
  if (found == bundles_.end() ||
      agent::sha256(range) != agent::sha256((*found)->signed_range(next, end))) {
    base::fail(base::ErrorKind::kNotFound, "there is no such file. A link lasts for {} minutes",
               kLifetime.count());
  }
  const std::shared_ptr<const Bundle> bundle = *found;
  // A guest chose the bytes, and this is the API's origin.
  exchange.add_field("Content-Disposition", "attachment");
  do {
    std::string piece(std::min<std::uint64_t>(end - next, base::kMiB), '\0');
    const std::function<void()> read = [&] {
      base::read_at(bundle->file, next, std::as_writable_bytes(std::span(piece)), kLinkedFile);
    };
    co_await disk_.run(read);
    next += piece.size();
    co_await exchange.reply_piece("application/octet-stream", std::move(piece), next == end);
  } while (next < end);
}

Task<> FileLinks::drop_expired_periodically() {
  while (true) {
    co_await agent::sleep_for(std::chrono::minutes(1));
    drop_expired();
  }
}

void FileLinks::drop_expired() {
  const auto now = agent::Clock::now();
  bundles_.remove_if([&](const auto& bundle) { return bundle->end <= now; });
}

void FileLinks::make_room(const std::string& tenant) {
  std::size_t count = 0;
  std::uint64_t bytes = 0;
  for (auto bundle = bundles_.end(); bundle != bundles_.begin();) {
    if ((*--bundle)->tenant == tenant) {
      bytes += (*bundle)->size;
      bundle = ++count > kMaxBundles || bytes > kMaxBytes ? bundles_.erase(bundle) : bundle;
    }
  }
}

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
