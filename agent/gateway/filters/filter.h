// A filter sees the HTTP requests and replies of one connection, part by part, with no I/O.
// make_filters() in agent/gateway/filter_list.cc says which filters a connection gets.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "agent/net/http_parser.h"
#include "base/error.h"

namespace mayfly::agent::gateway {

/// Gets each host that a guest presents, without its port, and throws base::Error to refuse it.
using CheckHost = std::function<void(std::string_view host)>;

/// Ends the connection for something that was found in its traffic.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  base::fail(base::ErrorKind::kForbidden, format, std::forward<Args>(args)...);
}

/// The limit on a head, on trailers, and on what stands between two chunks.
inline constexpr std::size_t kMaxHeadBytes = 65536;

/// The next part of a request or a reply. It may be empty.
struct Part {
  enum class State : std::uint8_t {
    kOpen,
    kPaused,    ///< The server has been silent for as long as a filter's patience().
    kCutOff,    ///< The server's connection has ended before the reply did.
    kComplete,  ///< This is the message's last part.
  };

  /// Only the first part has the head.
  std::optional<Head> head;
  /// Without the chunk framing, but still in its Content-Encoding.
  std::string body;
  std::vector<Field> trailers;
  State state = State::kOpen;
  /// After a 101, `body` has the WebSocket's frames as they come, and no part is the last.
  bool is_websocket = false;
};

/// A filter passes a part by leaving it alone, and may change it in place. It holds a head or some
/// of a body by moving that out of the part, and puts it in a later one, at the latest in the one
/// that is complete. It refuses by calling refuse(), which ends the connection.
///
/// The body is framed as the head says, so a filter that changes its length must fix the head.
class Filter {
 public:
  virtual ~Filter() = default;

  virtual void on_request(Part& part) = 0;
  virtual void on_reply(Part& part) = 0;

  /// If no filter reads replies, the server's bytes reach the guest as they are.
  virtual bool reads_replies() const { return true; }

  /// While this holds, on_reply() is called with empty parts and the server is not read. That lets
  /// a filter do a long job, such as decompression, in bounded steps.
  virtual bool has_backlog() const { return false; }

  /// How long the server may be silent before the filter wants a part that says kPaused.
  virtual std::optional<std::chrono::milliseconds> patience() const { return std::nullopt; }
};

using Filters = std::vector<std::unique_ptr<Filter>>;

/// A filter that gives the head of each request to a function, and reads no replies.
class RequestHeadFilter : public Filter {
 public:
  explicit RequestHeadFilter(std::function<void(Head&)> on_head) : on_head_(std::move(on_head)) {}

  void on_request(Part& part) override {
    if (part.head) {
      on_head_(*part.head);
    }
  }
  void on_reply(Part&) override {}
  bool reads_replies() const override { return false; }

 private:
  std::function<void(Head&)> on_head_;
};

}  // namespace mayfly::agent::gateway
