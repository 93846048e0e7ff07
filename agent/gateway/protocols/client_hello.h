// Finds the server's name in a TLS ClientHello, however it is split over records and reads.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace mayfly::agent::gateway {

/// Whether a stream that starts so is one that some server would take for TLS. Nothing if it is too
/// early to say.
std::optional<bool> starts_as_tls(std::string_view start);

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

}  // namespace mayfly::agent::gateway
