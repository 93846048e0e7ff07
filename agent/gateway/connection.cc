#include "agent/gateway/connection.h"

#include <linux/socket.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "agent/async/io_threads.h"
#include "agent/gateway/proxy_connection.h"
#include "base/scope_exit.h"

namespace mayfly::agent::gateway {

Task<> Gateway::Connection::run(base::Fd guest) {
  ProxyConnection connection{
      .dial = [this] { return dial(); },
      .check = [this](std::string_view name) { check(name); },
      .count = [this](std::size_t sent, std::size_t got) { count(sent, got); },
      // A server that cannot be reached looks the same to the guest, so it is listed too.
      .refused = [this](const base::Error& why) { deny(refusal("built-in", "{}", why.what())); },
      .destination = destination_,
      .authority = parts_.authority,
      .may_forward = [this] { return may_forward(); },
      .dial_proxy = [this] { return dial_proxy(); }};
  for (const Secret& secret : parts_.secrets) {
    if (secret.is_for(destination_)) {
      connection.secrets.push_back(secret);
    }
  }
  const base::ScopeExit record([this] {
    if (was_dialled_) {
      gateway_.recorder_.closed(destination_, decision_, traffic_, error_);
    } else if (error_.empty()) {
      gateway_.recorder_.closed(destination_, decision_, {},
                                "it ended before the server had answered");
    }
  });
  const base::ScopeExit give_back([this] {
    const std::scoped_lock lock(gateway_.mutex_);
    gateway_.large_buffers_ -= has_large_buffer_ ? 1 : 0;
  });
  guest_ = guest.get();
  co_await first_of(cut_.passed(), relay_connection(std::move(guest), connection));
}

void Gateway::Connection::review() {
  if (const Decision now = decide_now(); !now.allowed) {
    deny(now);
    cut_.set({});
  }
}

bool Gateway::Connection::has_undelivered_bytes() const {
  int unread = 0;
  ::ioctl(guest_, FIONREAD, &unread);
  const std::scoped_lock lock(gateway_.mutex_);
  return error_.empty() && (unread > 0 || traffic_.sent + traffic_.received == 0);
}

Decision Gateway::Connection::decide_now() const {
  const HostRules& host = parts_.options.host_rules;
  for (const ResolvedAddress& found : addresses_) {
    if (Decision decision = decide(parts_.policy, host, destination_, found); !decision.allowed) {
      return decision;
    }
  }
  const std::scoped_lock lock(gateway_.mutex_);
  for (const std::string& name : presented_) {
    if (Decision decision = decide_presented(parts_.policy, host, destination_, name);
        !decision.allowed) {
      return decision;
    }
  }
  return decide(parts_.policy, host, destination_);
}

void Gateway::Connection::deny(const Decision& decision) {
  std::unique_lock lock(gateway_.mutex_);
  if (!error_.empty()) {
    return;
  }
  error_ = decision.reason;
  const Traffic traffic = traffic_;
  lock.unlock();
  tell_main_loop(
      [this, decision, traffic] { gateway_.recorder_.denied(destination_, decision, traffic); });
}

void Gateway::Connection::require(const Decision& decision) {
  if (!decision.allowed) {
    deny(decision);
  }
  const std::scoped_lock lock(gateway_.mutex_);
  if (!error_.empty()) {
    throw base::Error(base::ErrorKind::kForbidden, error_);
  }
}

bool Gateway::Connection::may_forward() const {
  const std::scoped_lock lock(gateway_.mutex_);
  return by_proxy_ && error_.empty();
}

Task<base::Fd> Gateway::Connection::dial() {
  // Under a wildcard, the guest chooses the name, and its owner sees the lookup.
  require(gateway_.charge_sent_bytes(destination_.host.size()));
  const Lookup lookup = co_await parts_.dialer.look_up(destination_);
  if (lookup.by_proxy) {
    by_proxy_ = true;
    addresses_ = lookup.found;
    co_return co_await connect(std::nullopt);
  }

  Decision refused = refusal("built-in", "{} has no address", destination_.host);
  std::vector<ResolvedAddress> allowed;
  // IPv4 comes first: a host that lacks it fails at once, but broken IPv6 often just stays silent.
  for (const bool is_v4 : {true, false}) {
    for (const ResolvedAddress& each : lookup.found) {
      if (each.address.v4().has_value() != is_v4) {
        continue;
      }
      Decision decision = decide(parts_.policy, parts_.options.host_rules, destination_, each);
      if (decision.allowed) {
        allowed.push_back(each);
      } else {
        refused = std::move(decision);
      }
    }
  }
  if (allowed.empty()) {
    require(refused);
  }

  base::Fd server;
  for (std::size_t i = 0; !server; ++i) {
    addresses_.assign(1, allowed[i]);
    if (i + 1 == allowed.size()) {
      co_return co_await connect(allowed[i].address);
    }
    try {
      co_await within(kTimeForOneAddress, into(server, connect(allowed[i].address)));
    } catch (const base::Error&) {
      // If none of them answers, the last one's failure is told.
    }
  }
  co_return server;
}

Task<base::Fd> Gateway::Connection::connect(std::optional<Address> address) {
  decision_ = decide_now();
  require(decision_);
  base::Fd server = co_await parts_.dialer.connect(destination_, address);
  note_opened(address ? address->text() : "");
  co_return server;
}

Task<UpstreamProxy> Gateway::Connection::dial_proxy() {
  decision_ = decide_now();
  require(decision_);
  UpstreamProxy proxy = co_await parts_.dialer.connect_to_proxy();
  note_opened("");
  co_return proxy;
}

void Gateway::Connection::note_opened(std::string_view address) {
  was_dialled_ = true;
  gateway_.recorder_.opened(destination_, decision_, address);
}

void Gateway::Connection::check(std::string_view name) {
  // Under one lock, so that a new policy either decides on this name or finds it in review().
  std::unique_lock lock(gateway_.mutex_);
  Decision decision =
      decide_presented(parts_.policy, parts_.options.host_rules, destination_, name);
  if (decision.allowed) {
    presented_.emplace(name);
  }
  if (presented_.size() > kMaxPresented) {
    decision = refusal("built-in", "one connection named more than {} hosts", kMaxPresented);
  }
  lock.unlock();
  require(decision);
}

void Gateway::Connection::count(std::size_t sent, std::size_t received) {
  require(sent > 0 ? gateway_.charge_sent_bytes(sent) : Decision{.allowed = true});
  const std::scoped_lock lock(gateway_.mutex_);
  traffic_.sent += sent;
  traffic_.received += received;
  gateway_.parts_.received_bytes += received;
  if (traffic_.received > kLongDownload && !has_large_buffer_ &&
      gateway_.large_buffers_ < kMaxLargeBuffers) {
    has_large_buffer_ = true;
    ++gateway_.large_buffers_;
    // Before Linux 5.14 this fails, and the buffer stays small.
    const int still_fixed = SOCK_RCVBUF_LOCK;
    ::setsockopt(guest_, SOL_SOCKET, SO_BUF_LOCK, &still_fixed, sizeof(still_fixed));
  }
}

}  // namespace mayfly::agent::gateway
