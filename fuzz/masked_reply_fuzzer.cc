// What a server says on a connection that carries a secret, and what the guest gets to see of it.
#include <zstd.h>

#include <array>

#include "agent/net/http_parser.h"
#include "base/error.h"
#include "fuzz/input.h"
#include "tests/agent/gateway/masking_chain.h"

namespace mayfly::fuzz {
namespace {

using namespace agent;
using namespace agent::gateway;

constexpr std::string_view kValue = "s/cr+t&key";
constexpr std::array kWords = {"s/cr+t&key",
                               "s%2Fcr%2Bt%26key",
                               "s\\/cr+t\\u0026key",
                               "s/cr",
                               "%25",
                               "&amp;",
                               "cy9jcit0JmtleQ==",
                               "+t&key",
                               "\\",
                               "&#x"};
constexpr std::array kStatuses = {200, 206, 100, 304, 101};
constexpr std::array kReplyFields = {"Content-Type: image/png", "Content-Range: bytes 0-9/10",
                                     "Content-Range: bytes 2-5/*", "Content-Encoding: br",
                                     "Content-Encoding: deflate"};
constexpr std::array kRanges = {"bytes=1-4", "bytes=-3", "bytes=12-", "bytes=0-1,4-"};

std::string make_text(Input& input) {
  std::string text;
  while (!input.one_in(4) && input.has_more()) {
    text += input.one_in(4) ? input.bytes(4) : input.PickValueInArray(kWords);
  }
  return text;
}

std::string make_reply(Input& input) {
  const int status = input.PickValueInArray(kStatuses);
  std::string reply = fmt::format("HTTP/1.1 {} OK\r\nEcho: {}\r\n", status, kValue);
  while (input.one_in(3)) {
    reply.append(input.PickValueInArray(kReplyFields)).append("\r\n");
  }
  std::string body = make_text(input).substr(0, 125);
  if (status == 101) {
    return fmt::format("{}\r\n{}{}{}", reply, input.flag() ? '\x81' : '\x89',
                       static_cast<char>(body.size()), body);
  }
  if (input.one_in(4)) {
    std::string packed(256, '\0');
    packed.resize(::ZSTD_compress(packed.data(), packed.size(), body.data(), body.size(), 1));
    body = packed;
    reply += "Content-Encoding: zstd\r\n";
  }
  if (input.flag()) {
    return fmt::format("{}Content-Length: {}\r\n\r\n{}", reply, body.size(), body);
  }
  const std::size_t half = input.below(body.size() + 1);
  return fmt::format("{}Transfer-Encoding: chunked\r\n\r\n{}{}0\r\n\r\n", reply,
                     agent::chunk_of("." + body.substr(0, half)),
                     agent::chunk_of(body.substr(half) + "."));
}

void pass_replies(Input& input) {
  FilterChain mask = tests::chain_that_masks(kValue);
  std::string replies;
  for (auto count = 1 + input.below(3); count > 0; --count) {
    agent::Head request{.method = input.one_in(8) ? "HEAD" : "GET", .is_http_1_0 = input.one_in(8)};
    request.set("Upgrade", "websocket");
    request.set("Range", input.flag() ? input.PickValueInArray(kRanges) : input.bytes(12));
    tests::send_request(mask, request);
    replies += make_reply(input);
  }
  input.damage(replies);

  std::string seen;
  const auto drain = [&] {
    while (const std::optional<std::string> piece = mask.next()) {
      seen += *piece;
    }
  };
  try {
    const std::size_t step = 1 + input.below(64);
    for (std::size_t at = 0; at < replies.size(); at += step) {
      mask.feed(std::string_view(replies).substr(at, step));
      drain();
      if (mask.patience() && input.one_in(4)) {
        mask.pause();
        drain();
      }
    }
    mask.hang_up(input.flag());
    drain();
  } catch (const base::Error& error) {
    seen += error.what();
  }
  require(!seen.contains(kValue), "the guest does not see the value");
}

void mask_whole_and_split(Input& input) {
  Patterns patterns;
  patterns.add_secret(kValue, "placeholder");
  const std::string text = make_text(input);
  const auto size = input.flag() ? Masker::Size::kSame : Masker::Size::kAny;
  Masker masker(patterns, size);
  std::string split;
  const std::size_t step = 1 + input.below(8);
  for (std::size_t at = 0; at < text.size(); at += step) {
    masker.push(std::string_view(text).substr(at, step));
    split += input.flag() ? masker.take() : masker.take_all();
  }
  split += masker.finish();
  require(split == masked(patterns, text, size), "how the bytes are split changes nothing");
  require(masker.has_found() || split == text, "text with no secret goes on untouched");
  require(size == Masker::Size::kAny || split.size() == text.size(), "a file keeps its size");
}

}  // namespace

void fuzz(Input& input) {
  if (input.flag()) {
    pass_replies(input);
  } else {
    mask_whole_and_split(input);
  }
}

}  // namespace mayfly::fuzz
