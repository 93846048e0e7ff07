// Parses one HTTP/1 message from bytes, with no I/O. The only file of the agent that needs Beast.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace mayfly::agent::traffic {

struct Field {
  std::string name;
  std::string value;

  bool is(std::string_view lower_case_name) const;
};

struct Head {
  std::string method;  ///< Of a request, as is the target.
  std::string target;
  bool is_http_1_0 = false;
  int status = 0;  ///< Of a reply, as is the reason.
  std::string reason;
  /// In the order and the spelling in which they came.
  std::vector<Field> fields;

  /// Null if it is missing. Refuses one that is repeated.
  const Field* only(std::string_view lower_case_name) const;

  /// The values of all fields of that name, in lower case and joined by commas.
  std::string folded(std::string_view lower_case_name) const;

  void remove(std::string_view lower_case_name);
  /// In place of all that have the name.
  void set(std::string name, std::string value);
};

/// Each with its line's end, and then the blank line.
std::string fields_text(const std::vector<Field>& fields);

class MessageParser {
 public:
  enum class Kind : std::uint8_t { kRequest, kReply, kReplyToHead };

  /// Also of the trailers, and of what stands between two chunks.
  static constexpr std::size_t kMaxHeadBytes = 65536;
  static constexpr std::size_t kMaxLines = 256;
  static constexpr std::size_t kMaxChunkLineBytes = 1024;

  explicit MessageParser(Kind kind);
  ~MessageParser();

  /// Takes one line or some of the body from the front of `bytes`, and returns the latter. Refuses
  /// a malformed message. It must not be called once the message is done.
  std::string_view take(std::string_view& bytes);

  bool has_head() const;
  bool is_done() const;
  Head& head();
  const std::vector<Field>& trailers() const;

  struct Engine;

 private:
  void take_line(std::string_view& bytes);

  std::unique_ptr<Engine> engine_;
  std::string line_;
  std::string unparsed_;
  std::size_t bytes_in_lines_ = 0;
  std::size_t lines_ = 0;
};

}  // namespace mayfly::agent::traffic
