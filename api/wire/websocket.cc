#include "api/wire/websocket.h"

#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/websocket/stream.hpp>

#include "api/wire/errors.h"

namespace mayfly::api {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;

using base::ErrorKind;
using Protocol = asio::generic::stream_protocol;

constexpr std::chrono::seconds kPingInterval{2};
constexpr std::size_t kKeyLength = 24;

bool lists(std::string_view field, const char* token) {
  return beast::http::token_list(field).exists(token);
}

}  // namespace

/// Beast fails the whole connection when one operation is cancelled. So operations are never
/// cancelled: each shares this state until it ends, and tasks only wait for its flag to fall.
struct WebSocket::State : std::enable_shared_from_this<State> {
  /// Raises `busy`, and returns the handler that lowers it.
  auto start(bool& busy) {
    busy = true;
    return [self = shared_from_this(), &busy](const beast::error_code& error, std::size_t = 0) {
      busy = false;
      self->gone |= error.failed();
      self->has_message |= &busy == &self->reading && !error;
      self->changed.notify();
    };
  }

  /// Waits for the flag to fall, or for the peer to go.
  Task<> wait_for(const bool& busy) {
    while (busy && !gone) {
      co_await changed.wait();
    }
  }

  Task<> say_goodbye() {
    co_await wait_for(writing);
    if (stream.is_open() && !closing) {
      stream.async_close(beast::websocket::close_code::normal, start(closing));
    }
    // If the peer spoke first, it is the read that answers.
    while (closing || reading) {
      co_await changed.wait();
    }
  }

  void drop() {
    beast::error_code ignored;
    stream.next_layer().close(ignored);
    gone = true;
    changed.notify();
  }

  beast::websocket::stream<Protocol::socket, false> stream{agent::loop()};
  beast::websocket::response_type reply;
  beast::flat_buffer incoming;
  std::string outgoing;
  agent::Signal changed;
  bool reading = false;
  bool writing = false;
  bool beating = false;
  bool closing = false;
  bool has_message = false;
  bool gone = false;
};

void WebSocket::check_upgrade(const Head& head) {
  if (head.method != "GET" || head.is_http_1_0 || head.field("host").empty() ||
      !lists(head.field("connection"), "upgrade") || !lists(head.field("upgrade"), "websocket")) {
    base::fail(ErrorKind::kInvalid,
               "this route is a WebSocket: send an HTTP/1.1 GET with the headers Host, "
               "\"Connection: Upgrade\" and \"Upgrade: websocket\"");
  }
  if (head.field("sec-websocket-version") != "13") {
    base::fail(ErrorKind::kInvalid, "the header Sec-WebSocket-Version must be 13");
  }
  if (head.field("sec-websocket-key").size() != kKeyLength) {
    base::fail(ErrorKind::kInvalid, "the header Sec-WebSocket-Key must be 16 bytes in base64");
  }
}

WebSocket::WebSocket(base::Fd socket) : state_(std::make_shared<State>()) {
  auto& stream = state_->stream;
  stream.next_layer().assign(Protocol(AF_UNSPEC, 0), socket.get());
  std::ignore = socket.release();
  stream.read_message_max(kMaxMessageBytes);
  stream.auto_fragment(false);
  stream.write_buffer_bytes(64 * base::kKiB);
  // The read itself ends only once the peer has closed its socket too.
  stream.control_callback([state = state_.get()](beast::websocket::frame_type type, auto) {
    if (type == beast::websocket::frame_type::close) {
      state->gone = true;
      state->changed.notify();
    }
  });
}

WebSocket::~WebSocket() { state_->drop(); }

Task<> WebSocket::accept(const Head& head) {
  check_upgrade(head);
  beast::websocket::request_type request(beast::http::verb::get, "/", 11);
  for (const char* name :
       {"host", "connection", "upgrade", "sec-websocket-key", "sec-websocket-version"}) {
    request.set(name, head.field(name));
  }
  state_->stream.set_option(beast::websocket::stream_base::decorator(
      [](beast::websocket::response_type& reply) { reply.set("Server", "mayfly"); }));
  state_->stream.async_accept(request, state_->start(state_->writing));
  co_await state_->wait_for(state_->writing);
}

Task<> WebSocket::connect(std::string host, std::string target, std::string key) {
  State& state = *state_;
  state.stream.set_option(
      beast::websocket::stream_base::decorator([key](beast::websocket::request_type& request) {
        request.set("Authorization", "Bearer " + key);
      }));
  state.stream.async_handshake(state.reply, host, target, state.start(state.writing));
  co_await state.wait_for(state.writing);
  if (!state.gone) {
    co_return;
  }
  if (state.reply["Content-Type"] == "application/json" &&
      state.reply.body().contains("\"code\"")) {
    throw error_from_json(state.reply.body());
  }
  base::fail(ErrorKind::kSystem, "{} did not open a WebSocket. Is it a mayfly agent?", host);
}

Task<std::optional<WebSocket::Message>> WebSocket::receive() {
  State& state = *state_;
  if (!state.reading && !state.has_message && !state.gone) {
    state.stream.async_read(state.incoming, state.start(state.reading));
  }
  co_await state.wait_for(state.reading);
  if (!std::exchange(state.has_message, false)) {
    co_return std::nullopt;
  }
  Message message{.is_text = state.stream.got_text()};
  message.bytes.assign(static_cast<const char*>(state.incoming.data().data()),
                       state.incoming.size());
  state.incoming.clear();
  co_return message;
}

Task<bool> WebSocket::send(Message message) {
  State& state = *state_;
  co_await state.wait_for(state.writing);
  if (state.gone || !state.stream.is_open()) {
    co_return false;
  }
  state.outgoing = std::move(message.bytes);
  state.stream.text(message.is_text);
  state.stream.async_write(asio::buffer(state.outgoing), state.start(state.writing));
  co_await state.wait_for(state.writing);
  co_return !state.gone;
}

Task<> WebSocket::until_gone() {
  State& state = *state_;
  const bool forever = true;
  while (!state.gone) {
    co_await agent::within(kPingInterval, state.wait_for(forever));
    if (!state.beating && state.stream.is_open()) {
      // Not a ping: a peer whose writes are backed up would stop reading until it had answered.
      state.stream.async_pong({}, state.start(state.beating));
    }
  }
}

Task<> WebSocket::close(agent::Clock::duration limit) {
  co_await agent::within(limit, state_->say_goodbye());
  state_->drop();
}

}  // namespace mayfly::api
