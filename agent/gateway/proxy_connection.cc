#include "agent/gateway/proxy_connection.h"

#include "agent/gateway/filters/forwarding.h"
#include "agent/gateway/filters/guest_side.h"
#include "agent/gateway/filters/masked_relay.h"
#include "agent/gateway/filters/substitution.h"
#include "base/text.h"

namespace mayfly::agent::gateway {
namespace {

class Crossing {
 public:
  Crossing(base::Fd guest, const ProxyConnection& passage)
      : passage_(passage), guest_(std::move(guest), passage.check) {}

  /// Being cancelled skips the gentle close, and so resets both sides.
  Task<> run() {
    Failure refusal;
    try {
      co_await open();
      co_await first_of(both(carry_out(), carry_back()), until_given_up());
    } catch (const base::Error& error) {
      refusal = error;
    }
    if (refusal) {
      passage_.refused(*refusal);
      server_.reset();
      co_await guest_.tell(*refusal);
    } else if (guest_.link().is_broken() || server_->is_broken()) {
      co_await within(kTimeForLastBytes,
                      both(guest_.link().until_delivered(), server_->until_delivered()));
    } else {
      guest_.link().close_gently();
      server_->close_gently();
    }
  }

 private:
  static constexpr auto kTimeForHandshake = std::chrono::seconds(30);
  /// Once one side has gone, for what it had sent to reach the other.
  static constexpr auto kTimeForLastBytes = std::chrono::seconds(10);
  /// A server that hangs after the guest has finished must not keep the connection's place for
  /// ever.
  static constexpr auto kTimeForSilence = std::chrono::minutes(5);

  Task<> until_given_up() { return first_of(given_up_.passed(), refuse_once_silent()); }

  Task<> refuse_once_silent() {
    co_await silence_.passed();
    traffic::refuse("{} said nothing for {} minutes after the program had finished sending",
                    passage_.destination.text(), kTimeForSilence.count());
  }

  /// A connection that is going to be refused should not reach the server at all. But in some
  /// protocols the server speaks first.
  Task<> hear_guest() {
    const std::uint16_t port = passage_.destination.port;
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
      socket = co_await passage_.dial();
    } catch (const base::Error& error) {
      failure = error;
    }
    if (failure) {
      socket = co_await dial_for_forwarding(*failure);
    }
    server_.emplace(std::move(socket));
  }

  /// A tunnel is tried first because it changes nothing, and carries WebSocket too.
  Task<base::Fd> dial_for_forwarding(base::Error why) {
    if (why.kind() != base::ErrorKind::kForbidden || !passage_.may_forward()) {
      throw base::Error(why);
    }
    const std::chrono::seconds patience(passage_.destination.port == 80 ? 60 : 2);
    co_await within(patience, guest_.until_ready());
    guest_.throw_if_refused();
    // A request that came inside TLS must not leave without it.
    if (guest_.protocol() != traffic::Protocol::kHttp || is_terminated_) {
      throw base::Error(base::ErrorKind::kSystem, why.what());
    }
    UpstreamProxy proxy = co_await passage_.dial_proxy();
    if (!proxy.authorization.empty()) {
      masked_ = std::make_unique<traffic::MaskedRelay>(guest_);
    }
    forwarder_ = std::make_unique<traffic::Forwarder>(passage_.destination, proxy.authorization,
                                                      masked_ ? &masked_->mask() : nullptr);
    co_return std::move(proxy.socket);
  }

  Task<> open() {
    co_await hear_guest();
    if (!guest_.is_ready()) {
      co_await dial();
      co_await first_of(guest_.until_ready(), into(greeting_, server_->read()));
      guest_.throw_if_refused();
    }
    if (passage_.secrets.empty() || guest_.protocol() != traffic::Protocol::kTls ||
        !guest_.is_ready() || !greeting_.empty()) {
      co_await dial();
      co_return;
    }
    // The guest comes first, so that it can be told in words if the server is not to be trusted.
    co_await secure_guest();
    co_await hear_guest();
    co_await dial();
    co_await secure_server();
  }

  Task<> secure_guest() {
    const std::string& host = passage_.destination.host;
    const traffic::CheckHost check = [this](std::string_view name) { require_own_host(name); };
    is_terminated_ = true;
    masked_ = std::make_unique<traffic::MaskedRelay>(guest_);
    traffic::ReplyMask& mask = masked_->mask();
    for (const Secret& secret : passage_.secrets) {
      mask.patterns().add_secret(secret.value, placeholder_for(secret.name));
    }
    const traffic::AmendHead amend = [this, &mask](traffic::Head& head) {
      traffic::put_secrets(head, passage_.secrets, &mask.patterns());
      mask.expect_reply_to(head);
    };
    const TlsSession session = passage_.authority.stand_in_for(host);
    const std::string failure = co_await guest_.terminate_tls(session, check, amend);
    if (!failure.empty()) {
      traffic::refuse(
          "the program broke off TLS with the gateway ({}). As {} has secrets, it must trust the "
          "certificates in $SSL_CERT_FILE",
          failure, host);
    }
  }

  Task<> secure_server() {
    const TlsSession session = co_await passage_.authority.verifier_of(passage_.destination.host);
    std::string failure = "it did not answer in time";
    const std::string_view nothing_read;
    co_await within(kTimeForHandshake, into(failure, server_->secure(session, nothing_read)));
    if (!failure.empty()) {
      base::fail(base::ErrorKind::kSystem,
                 "cannot verify {} over TLS, so it was sent no request: {}. If its certificate is "
                 "from a private authority, name that in egress-ca-file",
                 passage_.destination.text(), failure);
    }
  }

  void require_own_host(std::string_view name) const {
    passage_.check(name);
    if (canonical_host(name) != passage_.destination.host) {
      traffic::refuse("a connection that carries the secrets of {} cannot ask for {}",
                      passage_.destination.host, base::printable(name));
    }
  }

  Task<> carry_out() {
    while (true) {
      std::string_view bytes = co_await guest_.read();
      if (bytes.empty()) {
        break;
      }
      passage_.count(bytes.size(), 0);
      std::string forwarded;
      if (forwarder_) {
        forwarded = forwarder_->pass(bytes);
        bytes = forwarded;
      }
      const bool taken = co_await server_->write(bytes);
      if (!taken) {
        give_up_within(kTimeForLastBytes);
        co_return;
      }
    }
    has_guest_ended_ = true;
    silence_.set(kTimeForSilence);
    co_await pass_end(guest_.link(), *server_);
  }

  Task<> carry_back() {
    std::string_view bytes = greeting_;
    do {
      if (!bytes.empty()) {
        passage_.count(0, bytes.size());
        const bool taken = co_await write_to_guest(bytes);
        if (!taken) {
          give_up_within(kTimeForLastBytes);
          co_return;
        }
      }
      if (has_guest_ended_) {
        silence_.set(kTimeForSilence);
      }
      bytes = co_await read_from_server();
    } while (!bytes.empty());
    if (masked_) {
      co_await masked_->end(!server_->is_broken());
    }
    co_await guest_.write(bytes);
    co_await pass_end(*server_, guest_.link());
  }

  Task<std::string_view> read_from_server() {
    return masked_ ? masked_->read(*server_) : server_->read();
  }

  Task<bool> write_to_guest(std::string_view bytes) {
    return masked_ ? masked_->write(bytes) : guest_.write(bytes);
  }

  /// A stream that was cut off must not look whole to the other side.
  Task<> pass_end(const traffic::Link& from, traffic::Link& to) {
    if (from.is_broken()) {
      give_up_within({});
    } else {
      co_await to.end(from.was_cut_short());
    }
  }

  void give_up_within(Clock::duration limit) { given_up_.set(std::min(limit, given_up_.left())); }

  const ProxyConnection& passage_;
  traffic::GuestSide guest_;
  std::optional<traffic::Link> server_;
  bool is_terminated_ = false;
  /// Only where requests are given something that the guest must not see.
  std::unique_ptr<traffic::MaskedRelay> masked_;
  std::unique_ptr<traffic::Forwarder> forwarder_;
  /// What the server said before the guest had said anything.
  std::string_view greeting_;
  Deadline given_up_;
  bool has_guest_ended_ = false;
  Deadline silence_;
};

}  // namespace

Task<> carry(base::Fd guest, const ProxyConnection& passage) {
  Crossing crossing(std::move(guest), passage);
  co_await crossing.run();
}

Task<> turn_away(base::Fd guest, std::string reason) {
  // Installers retry a reset for a minute or more, but give up at an answer in their own protocol.
  traffic::GuestSide side(std::move(guest), [](std::string_view) {});
  co_await within(std::chrono::seconds(1), side.until_ready());
  const base::Error why(base::ErrorKind::kForbidden, reason);
  co_await side.tell(why);
}

}  // namespace mayfly::agent::gateway
