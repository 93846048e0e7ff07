// Parses HTTP/1.1 messages from bytes, with no I/O.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace mayfly::agent {

struct Head {
  std::string method;  ///< Of a request, as is the path, which has no query.
  std::string path;
  std::string query;
  std::string target;  ///< Both of those, as they were sent.
  int status = 0;      ///< Of a reply, as is the reason.
  std::string reason;
  bool is_http_1_0 = false;
  bool keep_alive = false;
  std::uint64_t content_length = 0;  ///< Zero if it is not stated.
  bool is_chunked = false;
  /// The first of each name.
  std::map<std::string, std::string, std::less<>> fields;
  /// Every field, in order and as it was spelled.
  std::vector<std::pair<std::string, std::string>> lines;

  /// `name` is in lower case. A missing field is empty.
  std::string_view field(std::string_view name) const;
};

class Parser {
 public:
  enum class Kind : std::uint8_t { kRequest, kReply, kReplyToHead };

  static constexpr std::size_t kMaxHeadBytes = 16384;

  explicit Parser(Kind kind);
  ~Parser();

  /// Throws kInvalid, or kTooLarge for the head. Bytes past the end of the message are kept.
  void feed(std::string_view bytes);

  /// Says that the stream has ended. Throws if that cuts the message short.
  void finish();

  bool has_begun() const;
  bool has_head() const;
  bool is_done() const;
  const Head& head() const;

  /// What has arrived of the body since the last call.
  std::string take_body();

  /// The start of the next message.
  const std::string& surplus() const { return pending_; }

  struct Engine;

 private:
  std::unique_ptr<Engine> engine_;
  std::string pending_;
  std::size_t head_bytes_ = 0;
};

}  // namespace mayfly::agent
