#include "api/mcp/file_links.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "agent/net/digest.h"
#include "agent/net/url.h"
#include "base/file.h"
#include "base/random.h"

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
  while (!bundles_.empty() && bundles_.front()->end <= agent::Clock::now()) {
    bundles_.pop_front();
  }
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

}  // namespace mayfly::api::mcp
