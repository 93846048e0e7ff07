#include "agent/gateway/proxy_connection.h"

#include <sys/socket.h>

#include "agent/async/io_threads.h"
#include "agent/gateway/filter_list.h"
#include "agent/gateway/protocols/guest_stream.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::agent::gateway {
namespace {

/// Returns what the task that `make` makes on the main loop does.
template <typename T>
Task<T> ask_main_loop(std::function<Task<T>()> make) {
  T result;
  const std::function<Task<>()> store = [&] { return into(result, make()); };
  co_await on_main_loop(store);
  co_return result;
}

/// It lives on an I/O thread.
class Relay {
 public:
  Relay(base::Fd guest, const ProxyConnection& connection)
      : connection_(connection),
        guest_(std::move(guest), connection.check, std::bind_front(&Relay::count, this),
               make_filters({connection.destination, connection.check})) {}

  /// If it is cancelled, both sides are reset.
  Task<> run() {
    Failure refusal;
    try {
      co_await open();
      co_await first_of(both(relay_requests(), relay_replies()),
                        first_of(given_up_.passed(), refuse_once_silent()));
    } catch (const base::Error& error) {
      refusal = error;
    }
    if (refusal) {
      connection_.refused(*refusal);
      server_.reset();
      co_await guest_.send_refusal(*refusal);
    } else if (guest_.stream().is_broken() || server_->is_broken()) {
      co_await within(kTimeForLastBytes,
                      both(guest_.stream().until_delivered(), server_->until_delivered()));
    } else {
      co_await guest_.stream().until_queue_is_within(kMaxBytesLeftBehind);
      guest_.stream().set_reset_on_close(false);
      server_->set_reset_on_close(false);
    }
  }

 private:
  static constexpr auto kTimeForHandshake = std::chrono::seconds(30);
  /// Once one side has gone, for what it had sent to reach the other.
  static constexpr auto kTimeForLastBytes = std::chrono::seconds(10);
  /// A server that hangs after the guest has finished must not use up a connection for ever.
  static constexpr auto kTimeForSilence = std::chrono::minutes(5);
  /// What a closed socket still holds for the guest counts against no limit.
  static constexpr std::size_t kMaxBytesLeftBehind = 512 * base::kKiB;
  /// After a read this large, more is probably waiting.
  static constexpr std::size_t kBulkBytes = 16 * base::kKiB;

  Task<> refuse_once_silent() {
    co_await silence_.passed();
    refuse("{} said nothing for {} minutes after the program had finished sending",
           connection_.destination.text(), kTimeForSilence.count());
  }

  /// A connection that is going to be refused should not reach the server at all. But in some
  /// protocols the server speaks first.
  Task<> wait_for_guest() {
    const std::uint16_t port = connection_.destination.port;
    const std::chrono::milliseconds patience(port == 80 || port == 443 ? 2000 : 250);
    co_await within(patience, guest_.until_ready());
    guest_.throw_if_refused();
  }

  Task<> dial() {
    if (server_) {
      co_return;
    }
    base::Fd socket;
    Failure failure;
    try {
      socket = co_await ask_main_loop(connection_.dial);
    } catch (const base::Error& error) {
      failure = error;
    }
    if (failure) {
      socket = co_await dial_for_forwarding(*failure);
    }
    server_.emplace(make_relay_stream(std::move(socket)));
  }

  /// A tunnel is tried first because it changes nothing, and carries WebSocket too.
  Task<base::Fd> dial_for_forwarding(base::Error why) {
    if (why.kind() != base::ErrorKind::kForbidden || !connection_.may_forward()) {
      throw base::Error(why);
    }
    const std::chrono::seconds patience(connection_.destination.port == 80 ? 60 : 2);
    co_await within(patience, guest_.until_ready());
    guest_.throw_if_refused();
    // A request that came inside TLS must not leave without it.
    if (guest_.protocol() != Protocol::kHttp || guest_.stream().is_tls()) {
      throw base::Error(base::ErrorKind::kSystem, why.what());
    }
    UpstreamProxy proxy = co_await ask_main_loop(connection_.dial_proxy);
    guest_.append_filters(make_proxy_filters(connection_.destination, proxy.authorization));
    co_return std::move(proxy.socket);
  }

  Task<> open() {
    co_await wait_for_guest();
    if (!guest_.is_ready()) {
      co_await dial();
      co_await first_of(guest_.until_ready(), into(greeting_, server_->read()));
      guest_.throw_if_refused();
    }
    if (connection_.secrets.empty() || guest_.protocol() != Protocol::kTls || !guest_.is_ready() ||
        !greeting_.empty()) {
      co_await dial();
      co_return;
    }
    // The guest comes first, so that it can be told in words if the server is not to be trusted.
    co_await start_tls_with_guest();
    co_await wait_for_guest();
    co_await dial();
    co_await start_tls_with_server();
  }

  Task<TlsSession> session_for_guest() const {
    co_return connection_.authority.server_session_for(connection_.destination.host);
  }

  Task<> start_tls_with_guest() {
    const std::string& host = connection_.destination.host;
    const CheckHost check = [this](std::string_view name) { require_own_host(name); };
    Filters filters = make_filters({connection_.destination, check, connection_.secrets});
    const std::function<Task<TlsSession>()> make = [this] { return session_for_guest(); };
    const TlsSession session = co_await ask_main_loop(make);
    const bool is_secure = co_await guest_.terminate_tls(session, check, std::move(filters));
    if (!is_secure) {
      refuse(
          "the program broke off TLS with the gateway ({}). As {} has secrets, it must trust the "
          "certificates in $SSL_CERT_FILE",
          guest_.stream().tls_failure(), host);
    }
  }

  Task<> start_tls_with_server() {
    const std::function<Task<TlsSession>()> make = [this] {
      return connection_.authority.client_session_for(connection_.destination.host);
    };
    const TlsSession session = co_await ask_main_loop(make);
    bool is_secure = false;
    co_await within(kTimeForHandshake, into(is_secure, server_->start_tls(session, "")));
    if (!is_secure) {
      const std::string failure = server_->tls_failure();
      base::fail(base::ErrorKind::kSystem,
                 "cannot verify {} over TLS, so it was sent no request: {}. If its certificate is "
                 "from a private authority, name that in egress-ca-file",
                 connection_.destination.text(),
                 failure.empty() ? "it did not answer in time" : failure);
    }
  }

  void require_own_host(std::string_view name) const {
    connection_.check(name);
    if (canonical_host(name) != connection_.destination.host) {
      refuse("a connection that carries the secrets of {} cannot ask for {}",
             connection_.destination.host, base::printable(name));
    }
  }

  Task<> relay_requests() {
    while (true) {
      const std::string_view bytes = co_await guest_.read();
      if (bytes.empty()) {
        break;
      }
      bool taken = co_await server_->write(bytes);
      if (taken && bytes.size() >= kBulkBytes) {
        taken = co_await guest_.splice_to(*server_);
      }
      if (!taken) {
        give_up_within(kTimeForLastBytes);
        co_return;
      }
    }
    has_guest_ended_ = true;
    silence_.set(kTimeForSilence);
    co_await pass_end(guest_.stream(), *server_);
  }

  Task<> relay_replies() {
    std::string_view bytes = greeting_;
    do {
      if (!bytes.empty()) {
        bool taken = co_await guest_.write(bytes);
        if (taken && bytes.size() >= kBulkBytes) {
          taken = co_await guest_.splice_from(*server_);
        }
        if (!taken) {
          give_up_within(kTimeForLastBytes);
          co_return;
        }
      }
      note_reply();
      bytes = co_await guest_.read_from(*server_);
    } while (!bytes.empty());
    co_await guest_.end_replies(!server_->is_broken());
    co_await pass_end(*server_, guest_.stream());
  }

  void count(std::size_t sent, std::size_t received) {
    connection_.count(sent, received);
    note_reply();
  }

  void note_reply() {
    if (has_guest_ended_) {
      silence_.set(kTimeForSilence);
    }
  }

  /// A stream that was cut off must not look whole to the other side.
  Task<> pass_end(const Stream& from, Stream& to) {
    if (from.is_broken()) {
      give_up_within({});
    } else if (from.was_cut_short()) {
      to.shut_down(SHUT_WR);
    } else {
      co_await to.end_writing();
    }
  }

  void give_up_within(Clock::duration limit) { given_up_.set(std::min(limit, given_up_.left())); }

  const ProxyConnection& connection_;
  GuestStream guest_;
  std::optional<Stream> server_;
  /// What the server said before the guest had said anything.
  std::string_view greeting_;
  Deadline given_up_;
  bool has_guest_ended_ = false;
  Deadline silence_;
};

Task<> run_relay(base::Fd guest, const ProxyConnection& connection) {
  Relay relay(std::move(guest), connection);
  co_await relay.run();
}

Task<> tell_refusal(base::Fd guest, std::string reason) {
  // Installers retry a reset for a minute or more, but give up at an answer in their own protocol.
  const CheckHost any_host = [](std::string_view) {};
  const CountBytes uncounted = [](std::size_t, std::size_t) {};
  GuestStream stream(std::move(guest), any_host, uncounted, make_filters({.check_host = any_host}));
  co_await within(std::chrono::seconds(1), stream.until_ready());
  const base::Error why(base::ErrorKind::kForbidden, reason);
  co_await stream.send_refusal(why);
}

}  // namespace

Task<> relay_connection(base::Fd guest, const ProxyConnection& connection) {
  const std::function<Task<>()> run = [&] { return run_relay(std::move(guest), connection); };
  co_await on_io_thread(run);
}

Task<> refuse_connection(base::Fd guest, std::string reason) {
  const std::function<Task<>()> run = [&] { return tell_refusal(std::move(guest), reason); };
  co_await on_io_thread(run);
}

}  // namespace mayfly::agent::gateway
