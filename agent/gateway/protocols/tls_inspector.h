// Checks the names in a TLS handshake that is relayed, and changes nothing.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "agent/gateway/filters/filter.h"

namespace mayfly::agent::gateway {

/// Whether a stream that starts so is one that some server would take for TLS. Nothing if it is too
/// early to say.
std::optional<bool> starts_as_tls(std::string_view start);

/// Finds the server's name in a ClientHello, however it is split over records and reads.
class ClientHelloReader {
 public:
  /// Of the records up to the hello's end.
  static constexpr std::size_t kMaxBytes = 65536;

  /// Before the hello that answers a HelloRetryRequest, other kinds of record may come.
  explicit ClientHelloReader(bool is_retry = false) : is_retry_(is_retry) {}

  /// Takes from the front of `bytes`, and no further than the hello's end. True once it is there.
  /// Refuses a malformed hello, or one with several names.
  bool take(std::string_view& bytes);

  /// All that it has taken.
  const std::string& wire() const { return wire_; }

  /// Empty if the hello has none.
  const std::string& server_name() const { return server_name_; }

 private:
  void begin_record(std::string_view header);
  bool end_record(std::string_view record);

  bool is_retry_;
  std::string wire_;
  std::size_t record_start_ = 0;
  std::size_t record_size_ = 0;  ///< With its header; zero until that has come.
  std::string message_;
  std::string server_name_;
};

/// Its methods mean what Inspector's do.
class TlsInspector {
 public:
  explicit TlsInspector(CheckHost check) : check_(std::move(check)) {}

  std::string_view from_guest(std::string_view& bytes);
  void from_server(std::string_view bytes);
  bool waits_for_server() const { return hellos_ == 1 && answer_ == Answer::kNone; }
  bool may_answer() const { return answer_start_.empty() || expects_hello(); }
  bool has_seen_enough() const { return answer_ != Answer::kNone && !expects_hello(); }

 private:
  enum class Answer : std::uint8_t { kNone, kRetry, kOther };

  bool expects_hello() const { return hellos_ == 0 || (hellos_ == 1 && answer_ == Answer::kRetry); }

  CheckHost check_;
  ClientHelloReader first_;
  ClientHelloReader second_{true};
  int hellos_ = 0;
  std::string answer_start_;
  Answer answer_ = Answer::kNone;
};

}  // namespace mayfly::agent::gateway
