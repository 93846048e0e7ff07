#include "agent/gateway/protocols/tls_inspector.h"

#include <algorithm>
#include <utility>

namespace mayfly::agent::gateway {
namespace {

/// A ServerHello with this in place of its random bytes asks for another hello (RFC 8446, 4.1.3).
constexpr std::string_view kRetryMark =
    "\xCF\x21\xAD\x74\xE5\x9A\x61\x11\xBE\x1D\x8C\x02\x1E\x65\xB8\x91"
    "\xC2\xA2\x11\x16\x7A\xBB\x8C\x5E\x07\x9E\x09\xE2\xC8\xA8\x33\x9C";
constexpr std::size_t kRetryMarkEnd = 11 + kRetryMark.size();

// RFC 8446, sections 4 and 5.1.
constexpr char kChangeCipherSpec = 20;
constexpr char kHandshake = 22;
constexpr char kApplicationData = 23;
constexpr char kClientHello = 1;
constexpr std::size_t kRecordHeader = 5;
constexpr std::size_t kMessageHeader = 4;
constexpr std::size_t kVersionAndRandom = 34;

void require_of_hello(bool holds, std::string_view fault) {
  if (!holds) {
    refuse("the TLS hello is malformed: {}", fault);
  }
}

class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }

  std::string_view bytes(std::size_t count) {
    require_of_hello(count <= rest_.size(), "a part of it is cut short");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::size_t number(std::size_t width) {
    std::size_t value = 0;
    for (const char byte : bytes(width)) {
      value = value << 8 | static_cast<unsigned char>(byte);
    }
    return value;
  }

  /// A part that follows its length, which is `width` bytes wide.
  Cursor part(std::size_t width) { return Cursor(bytes(number(width))); }

  Cursor last_part(std::size_t width) {
    const Cursor last = part(width);
    require_of_hello(rest_.empty(), "a part of it has bytes left over");
    return last;
  }

 private:
  std::string_view rest_;
};

std::string_view only_name_in(Cursor extension) {
  Cursor names = extension.last_part(2);
  require_of_hello(names.number(1) == 0, "its server name is not a host's");
  const std::string_view name = names.part(2).rest();
  require_of_hello(names.rest().empty(), "it names several servers");
  const auto is_visible = [](char c) { return c > ' ' && c <= '~'; };
  require_of_hello(!name.empty() && name.size() <= 255 && std::ranges::all_of(name, is_visible),
                   "its server name is not a host's");
  return name;
}

std::string_view server_name_in(Cursor hello) {
  hello.bytes(kVersionAndRandom);
  hello.part(1);  // The session.
  hello.part(2);  // The ciphers.
  hello.part(1);  // The kinds of compression.
  std::string_view name;
  if (hello.rest().empty()) {
    return name;
  }
  for (Cursor extensions = hello.last_part(2); !extensions.rest().empty();) {
    const bool is_server_name = extensions.number(2) == 0;
    const Cursor extension = extensions.part(2);
    if (is_server_name) {
      require_of_hello(name.empty(), "it names several servers");
      name = only_name_in(extension);
    }
  }
  return name;
}

}  // namespace

std::optional<bool> starts_as_tls(std::string_view start) {
  if (!start.empty() && (start[0] < kChangeCipherSpec || start[0] > kApplicationData)) {
    return false;
  }
  if (start.size() < 2) {
    return std::nullopt;
  }
  const auto major_version = static_cast<unsigned char>(start[1]);
  if (major_version == 3 || major_version >= 16) {
    return major_version == 3;
  }
  // Go's servers take any version below 16, in a hello or in a warning before it. Both start
  // with 1.
  return start.size() > kRecordHeader ? std::optional(start[kRecordHeader] == 1) : std::nullopt;
}

bool ClientHelloReader::take(std::string_view& bytes) {
  while (!bytes.empty()) {
    const std::size_t end = record_start_ + std::max(record_size_, kRecordHeader);
    const std::string_view piece = bytes.substr(0, end - wire_.size());
    wire_ += piece;
    bytes.remove_prefix(piece.size());
    if (wire_.size() < end) {
      break;
    }
    const std::string_view record = std::string_view(wire_).substr(record_start_);
    if (record_size_ == 0) {
      begin_record(record);
    } else if (end_record(record)) {
      return true;
    }
  }
  return false;
}

void ClientHelloReader::begin_record(std::string_view header) {
  const bool may_precede = is_retry_ && message_.empty() &&
                           (header[0] == kChangeCipherSpec || header[0] == kApplicationData);
  require_of_hello(header[0] == kHandshake || may_precede,
                   "another kind of record is in its place");
  record_size_ = kRecordHeader + Cursor(header.substr(3)).number(2);
  require_of_hello(record_size_ > kRecordHeader, "one of its records is empty");
  if (record_start_ + record_size_ > kMaxBytes) {
    refuse("the TLS hello is larger than the limit of {} bytes", kMaxBytes);
  }
}

bool ClientHelloReader::end_record(std::string_view record) {
  record_start_ += std::exchange(record_size_, 0);
  if (record[0] != kHandshake) {
    return false;
  }
  message_ += record.substr(kRecordHeader);
  require_of_hello(message_[0] == kClientHello, "another message is in its place");
  Cursor message(std::string_view(message_).substr(1));
  if (message_.size() < kMessageHeader ||
      message_.size() < kMessageHeader + Cursor(message).number(3)) {
    return false;
  }
  server_name_ = server_name_in(message.last_part(3));
  return true;
}

std::string_view TlsInspector::from_guest(std::string_view& bytes) {
  if (!expects_hello()) {
    return std::exchange(bytes, {});
  }
  ClientHelloReader& hello = hellos_ == 0 ? first_ : second_;
  if (!hello.take(bytes)) {
    return {};
  }
  if (!hello.server_name().empty()) {
    check_(hello.server_name());
  }
  ++hellos_;
  return hello.wire();
}

void TlsInspector::from_server(std::string_view bytes) {
  if (answer_ != Answer::kNone) {
    return;
  }
  answer_start_ += bytes.substr(0, kRetryMarkEnd - answer_start_.size());
  if (bytes.empty() || !answer_start_.starts_with('\x16')) {
    answer_ = Answer::kOther;
  } else if (answer_start_.size() == kRetryMarkEnd) {
    answer_ = answer_start_.ends_with(kRetryMark) ? Answer::kRetry : Answer::kOther;
  }
}

}  // namespace mayfly::agent::gateway
