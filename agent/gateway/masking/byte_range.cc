#include "agent/gateway/masking/byte_range.h"

#include <algorithm>
#include <charconv>

#include "agent/gateway/filters/refusal.h"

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

}  // namespace mayfly::agent::gateway
