#include "api/mcp/links.h"

#include <algorithm>

#include "base/file.h"
#include "base/random.h"

namespace mayfly::api::mcp {
namespace {

constexpr std::string_view kLinkedFile = "a linked file";

}  // namespace

std::weak_ptr<Links::Link> Links::add(const std::string& tenant) {
  links_.push_back(std::make_shared<Link>(Link{id_prefix_ + base::random_hex(16), tenant,
                                               agent::Clock::now() + kLifetime,
                                               base::open_file(folder_, O_TMPFILE | O_RDWR)}));
  make_room(tenant);
  return links_.back();
}

Task<> Links::append(std::weak_ptr<Link> weak, std::string bytes) {
  if (const std::shared_ptr<Link> link = weak.lock()) {
    const std::function<void()> write = [&] {
      base::write_all(link->file.get(), bytes, kLinkedFile);
    };
    co_await disk_.run(write);
    link->size += bytes.size();
    make_room(link->tenant);
  }
}

Task<> Links::send(http::Exchange& exchange, std::string id) {
  drop_expired();
  const auto found = std::ranges::find(links_, id, &Link::id);
  if (found == links_.end()) {
    base::fail(base::ErrorKind::kNotFound, "there is no such file. A link lasts for {} minutes",
               kLifetime.count());
  }
  const std::shared_ptr<const Link> link = *found;
  // A guest chose the bytes, and this is the API's origin.
  exchange.add_field("Content-Disposition", "attachment");
  std::uint64_t sent = 0;
  do {
    std::string piece(std::min<std::uint64_t>(link->size - sent, base::kMiB), '\0');
    const std::function<void()> read = [&] {
      base::read_at(link->file, sent, std::as_writable_bytes(std::span(piece)), kLinkedFile);
    };
    co_await disk_.run(read);
    sent += piece.size();
    co_await exchange.reply_piece("application/octet-stream", std::move(piece), sent == link->size);
  } while (sent < link->size);
}

void Links::drop_expired() {
  while (!links_.empty() && links_.front()->end <= agent::Clock::now()) {
    links_.pop_front();
  }
}

void Links::make_room(const std::string& tenant) {
  std::size_t count = 0;
  std::uint64_t bytes = 0;
  for (auto link = links_.end(); link != links_.begin();) {
    if ((*--link)->tenant == tenant) {
      bytes += (*link)->size;
      link = ++count > kMaxLinks || bytes > kMaxBytes ? links_.erase(link) : link;
    }
  }
}

}  // namespace mayfly::api::mcp
