// Parses HTTP/1.1 messages from bytes, with no I/O.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace mayfly::agent {

struct Field {
  std::string name;
  std::string value;

  /// Names are compared without regard to case, here and in Head.
  bool is(std::string_view wanted) const;
};

/// A request's or a reply's first line and its header fields.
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
  /// In the order and the spelling in which they came.
  std::vector<Field> fields;

  bool has(std::string_view name) const;
  /// Returns the value of the first field of that name, or nothing.
  std::string_view field(std::string_view name) const;
  /// Returns the values of all fields of that name, in lower case and joined by commas.
  std::string folded(std::string_view name) const;

  void remove(std::string_view name);
  /// Replaces all fields of that name.
  void set(std::string name, std::string value);
};

/// Writes each field on a line, and then the blank line.
std::string fields_text(const std::vector<Field>& fields);

/// Parses one message. Give it bytes with either feed() or take(), but not with both.
class Parser {
 public:
  enum class Kind : std::uint8_t { kRequest, kReply, kReplyToHead };

  static constexpr std::size_t kMaxHeadBytes = 16384;
  /// The limits of take(). The first is for a head, and again for the trailers.
  static constexpr std::size_t kMaxLines = 256;
  static constexpr std::size_t kMaxChunkLineBytes = 1024;

  explicit Parser(Kind kind, std::size_t max_head_bytes = kMaxHeadBytes);
  ~Parser();

  /// Throws kInvalid, or kTooLarge for the head. Bytes past the end of the message are kept.
  void feed(std::string_view bytes);

  /// Takes one line or some of the body from the front of `bytes`, and returns the latter with no
  /// copy. It is for a message that will be passed on, so it also rejects any line that another
  /// parser might read differently. It must not be called once the message is done.
  std::string_view take(std::string_view& bytes);

  /// Says that the stream has ended. Throws if that cuts the message short.
  void finish();

  bool has_begun() const;
  bool has_head() const;
  bool is_done() const;
  const Head& head() const;
  Head take_head();
  const std::vector<Field>& trailers() const;

  /// Returns what feed() has found of the body since the last call.
  std::string take_body();

  /// The start of the next message.
  const std::string& surplus() const { return pending_; }

  struct Engine;

 private:
  void take_line(std::string_view& bytes);

  std::unique_ptr<Engine> engine_;
  std::size_t max_head_bytes_;
  std::string pending_;
  std::string body_;
  /// take() starts both again after each piece of the body.
  std::size_t head_bytes_ = 0;
  std::size_t lines_ = 0;
  std::string line_;
};

/// For writing a chunked body. `bytes` must not be empty, which would end the body.
std::string chunk_of(std::string_view bytes);
inline constexpr std::string_view kLastChunk = "0\r\n\r\n";

}  // namespace mayfly::agent
