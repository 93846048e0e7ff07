#include "api/wire/websocket.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/websocket/stream.hpp>

#include "api/wire/errors.h"

namespace mayfly::api {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;

using base::ErrorKind;

constexpr std::chrono::seconds kPingInterval{2};
constexpr std::size_t kKeyLength = 24;

bool lists(std::string_view field, const char* token) {
  return beast::http::token_list(field).exists(token);
}

}  // namespace

/// Gives a Stream the interface that Beast expects of a socket.
struct BeastSocket {
  using executor_type = asio::io_context::executor_type;
  static executor_type get_executor() { return agent::loop().get_executor(); }

  template <typename Buffers, typename Handler>
  void async_read_some(const Buffers& buffers, Handler handler) {
    start(read(buffers), std::move(handler));
  }

  template <typename Buffers, typename Handler>
  void async_write_some(const Buffers& buffers, Handler handler) {
    start(write(beast::buffers_to_string(buffers)), std::move(handler));
  }

  /// Waits for the peer to close too. Only WebSocket::close() sets a limit on that.
  template <typename Handler>
  friend void async_teardown(beast::role_type, BeastSocket& socket, Handler handler) {
    socket.on_teardown();
    asio::co_spawn(agent::loop(), socket.stream.linger(agent::Clock::duration::max()),
                   [done = std::move(handler)](const std::exception_ptr&) mutable {
                     done(beast::error_code());
                   });
  }

  friend void beast_close_socket(BeastSocket& socket) { socket.stream.close(); }

  /// The task gives a count of bytes, which is zero if the peer has gone.
  template <typename Handler>
  static void start(Task<std::size_t> task, Handler handler) {
    asio::co_spawn(
        agent::loop(), std::move(task),
        [done = std::move(handler)](const std::exception_ptr&, std::size_t count) mutable {
          done(count == 0 ? beast::error_code(asio::error::eof) : beast::error_code(), count);
        });
  }

  template <typename Buffers>
  Task<std::size_t> read(Buffers buffers) {
    const std::string_view bytes = co_await stream.read(asio::buffer_size(buffers));
    co_return asio::buffer_copy(buffers, asio::buffer(bytes));
  }

  Task<std::size_t> write(std::string bytes) {
    const bool is_written = co_await stream.write(bytes);
    co_return is_written ? bytes.size() : 0;
  }

  agent::Stream stream;
  std::function<void()> on_teardown;
};

/// Beast fails the whole connection when one operation is cancelled. So operations are never
/// cancelled: each shares this state until it ends, and tasks only wait for its flag to fall.
struct WebSocket::State : std::enable_shared_from_this<State> {
  explicit State(agent::Stream socket) : stream(BeastSocket{std::move(socket)}) {}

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

  void note_gone() {
    gone = true;
    changed.notify();
  }

  void drop() {
    stream.next_layer().stream.close();
    note_gone();
  }

  beast::websocket::stream<BeastSocket, false> stream;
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

WebSocket::WebSocket(agent::Stream socket) : state_(std::make_shared<State>(std::move(socket))) {
  auto& stream = state_->stream;
  stream.read_message_max(kMaxMessageBytes);
  stream.auto_fragment(false);
  stream.write_buffer_bytes(64 * base::kKiB);
  // After a goodbye or a violation, the read itself ends only once the peer has closed its socket.
  stream.next_layer().on_teardown = [state = state_.get()] { state->note_gone(); };
  stream.control_callback([state = state_.get()](beast::websocket::frame_type type, auto) {
    if (type == beast::websocket::frame_type::close) {
      state->note_gone();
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
