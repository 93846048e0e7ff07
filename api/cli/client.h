// The command line's HTTP client: blocking requests, one after another.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/net/url.h"
#include "api/cli/connection.h"
#include "api/wire/parser.h"
#include "base/json.h"

namespace mayfly::api::cli {

using agent::url_encoded;

/// Appends a parameter to a path, which may have some already.
void add_parameter(std::string& path, std::string_view name, std::string_view value);

/// The scheme may be left out. The path becomes the prefix of every route, less a final "/v1".
agent::ServerUrl parse_url(std::string_view text);

class Client {
 public:
  /// Nothing if no agent listens at `url`, with the reason in `why_not`.
  static std::optional<Client> connect(std::string_view url, std::string key, Trust trust,
                                       std::string& why_not);

  /// Has that host of a fleet answer from now on. Empty for any.
  void ask_for_host(std::string_view name) { host_ = url_encoded(name); }

  void use_key(std::string key) { key_ = std::move(key); }

  /// Returns the reply's body, or throws the agent's error.
  std::string request(std::string_view method, std::string_view path, std::string_view json = {});

  /// The same, for a reply in JSON.
  base::Value ask(std::string_view method, std::string_view path, std::string_view json = {});

  /// A request whose reply is then read in pieces.
  void start_request(std::string_view method, std::string_view path, std::string_view json = {});

  /// A request whose body is sent in pieces, which one thread may do while another reads the reply.
  /// Sending is false once the agent has stopped reading; the reply then says why.
  void start_stream(std::string_view method, std::string_view path, std::string_view content_type);
  bool send_piece(std::string_view bytes) { return connection_.write(chunk_of(bytes)); }
  bool send_end() { return connection_.write(kLastChunk); }

  /// A piece of the reply's body; empty at its end. Throws the agent's error.
  std::string receive_piece();
  std::string receive_all();

  /// Waits for the reply to start. Throws the agent's error.
  void until_accepted();
  /// The data of the server-sent events in the next piece, which may be none. Nothing at the
  /// reply's end. Throws an error that comes as an event, once the events before it are returned.
  std::optional<std::vector<base::Value>> receive_events();

  /// Fails both directions, and so makes the agent give up. Safe in a signal handler.
  void hang_up() const { connection_.hang_up(); }

  /// What a WebSocket needs in order to take the connection over.
  struct Upgrade {
    agent::Stream socket;
    std::string host;
    std::string target;
    std::string key;
  };
  Upgrade upgrade(std::string_view path) &&;

 private:
  Client(agent::ServerUrl url, std::string key, Trust trust)
      : url_(std::move(url)), key_(std::move(key)), trust_(std::move(trust)) {}

  void make_ready();
  std::string head_of(std::string_view method, std::string_view path) const;
  void receive();

  agent::ServerUrl url_;
  std::string key_;
  Trust trust_;
  std::string host_;
  Connection connection_;
  std::unique_ptr<Parser> reply_;
  /// The text that receive_events() has yet to turn into events.
  std::string events_;
};

}  // namespace mayfly::api::cli
