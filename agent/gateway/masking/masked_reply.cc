#include "agent/gateway/masking/masked_reply.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "agent/gateway/filters/filter_chain.h"

namespace mayfly::agent::gateway {
namespace {

bool take_word(std::string_view& text, std::string_view word) {
  const bool is_there = text.starts_with(word);
  text.remove_prefix(is_there ? word.size() : 0);
  return is_there;
}

/// It is small enough that no sum here overflows.
std::optional<std::uint64_t> take_offset(std::string_view& text) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc::invalid_argument) {
    return std::nullopt;
  }
  text.remove_prefix(end - text.begin());
  constexpr std::uint64_t kLargest = 1ULL << 62;
  return error == std::errc() ? std::min(number, kLargest) : kLargest;
}

std::optional<ByteRange> read_range(std::string_view text) {
  ByteRange range;
  const bool has_unit = take_word(text, "bytes=");
  range.first = take_offset(text);
  const bool has_dash = take_word(text, "-");
  range.last = take_offset(text);
  const bool has_bytes =
      range.first ? range.last.value_or(*range.first) >= *range.first : range.last.value_or(0) > 0;
  return has_unit && has_dash && text.empty() && has_bytes ? std::optional(range) : std::nullopt;
}

using namespace std::chrono_literals;

constexpr std::size_t kMaxGatheredContent = 4 * MaskedReply::kMaxGatheredBytes;
/// zstd gives nothing of a block, which has up to 128 KiB, until it has all of it.
constexpr std::size_t kDelayedBytes = 256 * 1024;

bool is_text(const Head& reply) {
  const std::string field = reply.folded("content-type");
  const std::string_view type = std::string_view(field).substr(0, field.find_first_of("; "));
  constexpr std::array<std::string_view, 6> kEndings = {"json",       "/xml", "+xml",
                                                        "javascript", "yaml", "urlencoded"};
  return type.empty() || type.starts_with("text/") ||
         std::ranges::any_of(kEndings, [&](std::string_view end) { return type.ends_with(end); });
}

}  // namespace

std::optional<ByteRange> widen_range(Head& request, std::uint64_t margin) {
  request.remove("request-range");
  const std::string asked = request.folded("range");
  // Some APIs count rows in this header.
  if (!asked.contains("bytes")) {
    return std::nullopt;
  }
  request.remove("range");
  std::optional<ByteRange> range = read_range(asked);
  if (!range) {
    return std::nullopt;
  }
  range->margin = margin;
  const std::string first =
      range->first ? std::to_string(*range->first - std::min(*range->first, margin)) : "";
  const std::string last = range->last ? std::to_string(*range->last + margin) : "";
  request.set("Range", fmt::format("bytes={}-{}", first, last));
  return range;
}

Slice narrow_range(Head& reply, const ByteRange& wanted) {
  const std::string given = reply.folded("content-range");
  std::string_view text = given;
  take_word(text, "bytes ");
  const std::optional<std::uint64_t> start = take_offset(text);
  take_word(text, "-");
  const std::optional<std::uint64_t> end = take_offset(text);
  take_word(text, "/");
  const std::optional<std::uint64_t> total = take_offset(text);
  if (!start || !end || *end < *start) {
    refuse("it is a part of the whole, but its Content-Range does not say which");
  }
  const std::uint64_t size = total.value_or(*end + 1);
  const std::uint64_t first =
      std::max(*start, wanted.first ? *wanted.first : size - std::min(size, *wanted.last));
  // A server may give less than it was asked for, and then the margin is taken from that.
  const std::uint64_t searched = *end + 1 < size ? *end - std::min(*end, wanted.margin) : *end;
  const std::uint64_t last =
      wanted.first ? std::min(searched, wanted.last.value_or(searched)) : searched;

  Slice slice;
  if (first >= size) {
    reply.status = 416;
    reply.reason = "Range Not Satisfiable";
    reply.set("Content-Range", fmt::format("bytes */{}", size));
  } else if (first <= last) {
    slice = {first - *start, last - first + 1};
    reply.set("Content-Range",
              fmt::format("bytes {}-{}/{}", first, last, total ? std::to_string(size) : "*"));
  } else {
    refuse("it is too small a part of the whole");
  }
  reply.remove("transfer-encoding");
  reply.set("Content-Length", std::to_string(slice.size));
  return slice;
}

MaskedReply::MaskedReply(Patterns& patterns, Head head, const Expectation& expected)
    : patterns_(patterns),
      head_(std::move(head)),
      expected_(expected),
      ends_with_connection_(ends_with_connection(head_)),
      decompressor_(Decompressor::make(head_.folded("content-encoding"))) {
  const std::string transfer = head_.folded("transfer-encoding");
  const std::string length = head_.folded("content-length");
  if (!transfer.empty() && transfer != "chunked") {
    refuse("its Transfer-Encoding is not chunked");
  }
  if (transfer.empty() && !length.empty()) {
    has_length_ = true;
    std::uint64_t size = UINT64_MAX;
    std::from_chars(length.data(), length.data() + length.size(), size);
    is_gathering_ = size <= kMaxGatheredBytes && head_.status != 206 &&
                    !head_.folded("content-type").starts_with("text/event-stream");
  }
}

std::optional<std::chrono::milliseconds> MaskedReply::patience() const {
  if (is_gathering_) {
    return 1000ms;
  }
  return masker_ && masker_->ready_bytes() > 0 ? std::optional(20ms) : std::nullopt;
}

void MaskedReply::take(Part& part) {
  if (input_.empty()) {
    input_.swap(part.body);
  }
  input_ += std::exchange(part.body, {});
  // The guest can tell from any other framing that the reply is not whole.
  if (part.state == Part::State::kCutOff && !ends_with_connection_ && expected_.is_http_1_0) {
    refuse("it stops short of its end");
  }
  if (part.state == Part::State::kComplete) {
    trailers_ = std::exchange(part.trailers, {});
    has_ended_ = true;
    part.state = Part::State::kOpen;
  } else if (part.state != Part::State::kOpen) {
    is_gathering_ = false;
    is_paused_ = true;
  }
}

void MaskedReply::filter(Part& part) {
  take(part);
  if (!has_work() || (std::exchange(is_gathering_, false) && pass_whole(part))) {
    return;
  }
  if (!masker_) {
    choose_treatment();
    pass_head(part);
  }
  search_some();
  if (has_input() || !has_ended_) {
    const bool takes_all = !has_input() && std::exchange(is_paused_, false);
    part.body = release(takes_all ? masker_->take_all() : masker_->take(), false);
    return;
  }

  if (decompressor_) {
    decompressor_->require_whole();
  }
  part.body = release(masker_->finish(), true);
  if (slice_ && slice_->size > 0) {
    refuse("it is shorter than its Content-Range says");
  }
  mask_fields(patterns_, trailers_);
  part.trailers = std::move(trailers_);
  part.state = Part::State::kComplete;
}

void MaskedReply::pass_head(Part& part) {
  mask_head(patterns_, head_);
  part.head = std::move(head_);
}

/// Returns false if the content is too large to hold.
bool MaskedReply::pass_whole(Part& part) {
  Masker masker(patterns_);
  masker.push(input_);
  std::string body = masker.finish();
  if (decompressor_) {
    std::size_t size = 0;
    for (std::string_view rest = input_; !rest.empty() || decompressor_->has_more();) {
      const std::string_view piece = decompressor_->take(rest);
      size += piece.size();
      if (size > kMaxGatheredContent) {
        decompressor_.reset();
        decompressor_ = Decompressor::make(head_.folded("content-encoding"));
        return false;
      }
      masker.push(piece);
    }
    decompressor_->require_whole();
    body = masker.finish();
  }
  if (masker.has_found()) {
    drop_digests();
    head_.remove("content-encoding");
    head_.set("Content-Length", std::to_string(body.size()));
  }
  pass_head(part);
  part.body = std::move(masker.has_found() ? body : input_);
  part.state = Part::State::kComplete;
  return true;
}

void MaskedReply::choose_treatment() {
  const bool is_part = head_.status == 206;
  // Compression that nobody asked for is often that of a stored file, such as a .tar.gz.
  const bool is_stored = decompressor_ && !expected_.accepts_compression;
  const bool is_file =
      is_part || (is_text(head_) ? has_length_ && is_stored : has_length_ || is_stored);
  masker_.emplace(patterns_, is_file ? Masker::Size::kSame : Masker::Size::kAny);
  if (is_part && decompressor_ && is_text(head_)) {
    refuse("it is a part of compressed text");
  }
  if (is_part) {
    decompressor_.reset();
    if (expected_.range) {
      slice_ = narrow_range(head_, *expected_.range);
      drop_digests();
    }
  } else if (!is_file) {
    reframe();
  } else if (decompressor_) {
    content_.emplace(patterns_);
  }
}

void MaskedReply::reframe() {
  if (decompressor_) {
    head_.remove("content-encoding");
    drop_digests();
  }
  if (!has_length_) {
    return;
  }
  head_.remove("content-length");
  if (expected_.is_http_1_0 || head_.is_http_1_0) {
    head_.set("Connection", "close");
  }
  if (!expected_.is_http_1_0) {
    head_.is_http_1_0 = false;
    head_.set("Transfer-Encoding", "chunked");
  }
}

void MaskedReply::drop_digests() {
  for (const char* name : {"content-md5", "content-digest", "digest"}) {
    head_.remove(name);
  }
}

void MaskedReply::search_some() {
  const std::string_view unread = std::string_view(input_).substr(read_);
  std::string_view rest = unread;
  const std::string_view content =
      decompressor_ ? decompressor_->take(rest) : std::exchange(rest, {});
  const std::string_view taken = unread.substr(0, unread.size() - rest.size());
  masker_->push(content_ ? taken : content);
  if (content_) {
    content_->push(content);
    content_->take_all();
  }
  read_ += taken.size();
  if (read_ == input_.size()) {
    input_.clear();
    read_ = 0;
  }
}

/// Returns the part of the searched bytes that may go to the guest now.
std::string MaskedReply::release(std::string body, bool is_last) {
  if (content_) {
    if (is_last) {
      content_->finish();
    }
    if (content_->has_found()) {
      refuse("it is a compressed file that holds one, which cannot be replaced");
    }
    delayed_ += body;
    const std::size_t kept = is_last ? 0 : kDelayedBytes;
    // Waiting for twice as much keeps the cost of moving the rest linear.
    body = delayed_.substr(0, delayed_.size() >= 2 * kept ? delayed_.size() - kept : 0);
    delayed_.erase(0, body.size());
  }
  if (slice_) {
    const std::size_t skipped = std::min<std::uint64_t>(slice_->skipped, body.size());
    body = body.substr(skipped, slice_->size);
    slice_->skipped -= skipped;
    slice_->size -= body.size();
  }
  return body;
}

}  // namespace mayfly::agent::gateway
