// The command line's HTTP client: one blocking request to a connection.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "api/http/parser.h"
#include "base/fd.h"

namespace mayfly::api::cli {

class Client {
 public:
  /// Nothing if no agent listens at `url`, with the reason in `why_not`.
  static std::optional<Client> connect(std::string_view url, std::string key, std::string& why_not);

  /// Returns the reply's body, or throws the agent's error.
  std::string request(std::string_view method, std::string_view path, std::string_view json = {});

  /// A request whose body one thread sends in pieces while another reads the reply. Sending is
  /// false once the agent has stopped reading; the reply then says why.
  void start_stream(std::string_view path, std::string_view content_type);
  bool send_piece(std::string_view bytes);
  bool send_end();

  /// A piece of the reply's body; empty at its end. Throws the agent's error.
  std::string receive_piece();

  /// Fails both directions, and so makes the agent give up. Safe in a signal handler.
  void hang_up() const;

 private:
  Client(base::Fd socket, std::string host, std::string prefix, std::string key);

  std::string head_of(std::string_view method, std::string_view path) const;
  bool send(std::string_view bytes);
  void receive();

  base::Fd socket_;
  std::string host_;
  std::string prefix_;
  std::string key_;
  std::unique_ptr<http::Parser> reply_ = std::make_unique<http::Parser>(http::Parser::Kind::kReply);
};

}  // namespace mayfly::api::cli
