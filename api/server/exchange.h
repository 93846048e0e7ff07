// One request and its reply, on the server's side of a connection.
#pragma once

#include <deque>
#include <string>
#include <string_view>

#include "agent/net/stream.h"
#include "api/wire/parser.h"

namespace mayfly::api {

using agent::Task;

class Exchange {
 public:
  /// How long a client may send nothing of a request, or read nothing of a reply.
  static constexpr std::chrono::seconds kPatience{120};

  explicit Exchange(agent::Stream& stream, std::string client_address = {})
      : stream_(stream), client_address_(std::move(client_address)) {}

  /// Empty if it is not known.
  const std::string& client_address() const { return client_address_; }

  /// `surplus` is what the last exchange read too far. False if no request came.
  Task<bool> read_head(std::string surplus);
  const Head& head() const { return parser_.head(); }

  /// A piece of the body, however long that takes to come; empty at its end.
  Task<std::string> read_some();

  /// The same, but throws if the client stalls.
  Task<std::string> read_some_in_time();

  /// Ends when the client closes the connection, once the body has been read.
  Task<> until_hang_up();

  /// For whatever reply follows. Neither may come from a client or a guest.
  void add_field(std::string_view name, std::string_view value) {
    reply_fields_.append(name).append(": ").append(value).append("\r\n");
  }

  Task<> reply(int status, std::string_view content_type, std::string body,
               std::string_view extra_fields = {});
  Task<> reply_json(int status, std::string body, std::string_view extra_fields = {}) {
    return reply(status, "application/json", std::move(body) + "\n", extra_fields);
  }

  /// Sends a piece of a 200 reply, which may be empty. The first starts it. Several tasks may send
  /// pieces.
  Task<> reply_piece(std::string_view content_type, std::string bytes, bool last);

  /// Sends a piece of a reply that the caller has framed. Its head must heed will_close().
  Task<> reply_as_is(int status, std::string bytes, bool last);

  /// Whether a reply that starts now is the last on the connection.
  bool will_close() const { return !parser_.is_done() || !head().keep_alive || head().is_http_1_0; }

  /// Hands the connection to another protocol, which then sends the reply. It may be moved from.
  agent::Stream& upgrade() {
    status_ = 101;
    return stream_;
  }

  /// Of the reply; zero until there is one.
  int status() const { return status_; }
  bool has_taken_body() const { return has_taken_body_; }
  bool has_read_body() const { return parser_.is_done(); }
  bool has_replied() const { return status_ != 0; }

  /// Whether another request may follow on the connection.
  bool is_reusable() const { return reply_ended_ && !hung_up_ && !will_close(); }
  const std::string& surplus() const { return parser_.surplus(); }

 private:
  Task<> fill();
  Task<> fill_head();
  Task<> write(std::string bytes);
  Task<> write_a_mebibyte();
  std::string start_reply(int status, std::string_view content_type);

  agent::Stream& stream_;
  std::string client_address_;
  std::string reply_fields_;
  Parser parser_{Parser::Kind::kRequest};
  agent::Signal body_read_;
  /// Whether the route has asked for any of it.
  bool has_taken_body_ = false;
  bool continued_ = false;
  agent::AsyncMutex writers_;
  std::deque<std::string> unsent_;
  /// Of the first of those.
  std::size_t sent_ = 0;
  bool write_failed_ = false;
  int status_ = 0;
  bool last_piece_sent_ = false;
  bool reply_ended_ = false;
  bool hung_up_ = false;
};

}  // namespace mayfly::api
