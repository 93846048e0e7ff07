#include "agent/egress/gateway.h"

#include <sys/socket.h>

#include <set>

#include "agent/async/stream.h"
#include "agent/egress/dns.h"
#include "agent/egress/passage.h"
#include "agent/egress/sockets.h"
#include "agent/egress/yardstick.h"
#include "base/scope_exit.h"

namespace mayfly::agent::egress {
namespace {

template <typename... Args>
Decision refusal(std::string rule, fmt::format_string<Args...> format, Args&&... args) {
  return {.rule = std::move(rule), .reason = fmt::format(format, std::forward<Args>(args)...)};
}

Decision too_much_sent(const EgressLimits& limits) {
  return refusal("egress-sent-mib", "the sandbox has sent its limit of {} MiB",
                 limits.sent_bytes / base::kMiB);
}

}  // namespace

/// One that was allowed when it came. It stays subject to the policy until it ends.
class Gateway::Connection {
 public:
  Connection(Gateway& gateway, Destination destination, Decision decision)
      : parts_(gateway.parts_),
        ledger_(gateway.ledger_),
        destination_(std::move(destination)),
        decision_(std::move(decision)) {}

  Task<> run(base::Fd guest) {
    Passage passage{.dial = [this] { return dial(); },
                    .check = [this](std::string_view name) { check(name); },
                    .count = [this](std::size_t sent, std::size_t got) { count(sent, got); },
                    .refused = [this](const base::Error& why) { note(why); },
                    .destination = destination_,
                    .authority = parts_.authority};
    for (const Secret& secret : parts_.secrets) {
      if (secret.is_for(destination_)) {
        passage.secrets.push_back(secret);
      }
    }
    const base::ScopeExit record([this] {
      if (was_dialled_) {
        ledger_.closed(destination_, decision_, traffic_, error_);
      }
    });
    co_await first_of(cut_.passed(), carry(std::move(guest), passage));
  }

  void review() {
    Decision now = decide_now();
    for (auto name = presented_.begin(); now.allowed && name != presented_.end(); ++name) {
      now = decide_presented(parts_.policy, parts_.config.host_rules, destination_, *name);
    }
    if (!now.allowed) {
      deny(now);
      cut_.set({});
    }
  }

 private:
  /// Only a connection to an address can present more than one.
  static constexpr std::size_t kMaxPresented = 16;

  Decision decide_now() const {
    return found_ ? decide(parts_.policy, parts_.config.host_rules, destination_, *found_)
                  : decide(parts_.policy, parts_.config.host_rules, destination_);
  }

  void deny(const Decision& decision) {
    if (error_.empty()) {
      error_ = decision.reason;
      ledger_.denied(destination_, decision, traffic_);
    }
  }

  /// Throws for a refusal, and for every step after one.
  void require(const Decision& decision) {
    if (!decision.allowed) {
      deny(decision);
    }
    if (!error_.empty()) {
      throw base::Error(base::ErrorKind::kForbidden, error_);
    }
  }

  /// The passage's own refusals, and servers that cannot be reached. The guest sees the same of
  /// both.
  void note(const base::Error& why) { deny({.rule = "built-in", .reason = why.what()}); }

  Task<base::Fd> dial() {
    const Lookup lookup = co_await parts_.outside.look_up(destination_);
    if (lookup.by_proxy) {
      // The proxy picks an address itself, so all that we know of have to be allowed.
      for (const Found& each : lookup.found) {
        found_ = each;
        require(decide_now());
      }
      co_return co_await connect(std::nullopt);
    }

    std::optional<base::Error> failure;
    Decision refused = refusal("built-in", "{} has no address", destination_.host);
    for (const Found& each : lookup.found) {
      found_ = each;
      if (Decision decision = decide_now(); !decision.allowed) {
        refused = std::move(decision);
        continue;
      }
      try {
        co_return co_await connect(each.address);
      } catch (const base::Error& error) {
        failure = error;
      }
    }
    if (!failure) {
      deny(refused);
    }
    throw failure.value_or(base::Error(base::ErrorKind::kForbidden, refused.reason));
  }

  Task<base::Fd> connect(std::optional<Address> address) {
    decision_ = decide_now();
    require(decision_);
    base::Fd server = co_await parts_.outside.connect(destination_, address);
    was_dialled_ = true;
    ledger_.opened(destination_, decision_, address ? address->text() : "");
    co_return server;
  }

  void check(std::string_view name) {
    require(decide_presented(parts_.policy, parts_.config.host_rules, destination_, name));
    presented_.emplace(name);
    if (presented_.size() > kMaxPresented) {
      require(refusal("built-in", "one connection named more than {} hosts", kMaxPresented));
    }
  }

  void count(std::size_t sent, std::size_t received) {
    const EgressLimits& limits = parts_.config.egress_limits;
    require(sent > 0 && parts_.sent_bytes + sent > limits.sent_bytes ? too_much_sent(limits)
                                                                     : Decision{.allowed = true});
    parts_.sent_bytes += sent;
    traffic_.sent += sent;
    traffic_.received += received;
  }

  Parts& parts_;
  Ledger& ledger_;
  const Destination destination_;
  Decision decision_;
  std::optional<Found> found_;
  std::set<std::string> presented_;
  bool was_dialled_ = false;
  Traffic traffic_;
  std::string error_;
  Deadline cut_;
};

Gateway::Gateway(Parts parts)
    : parts_(std::move(parts)), ledger_(parts_.audit, parts_.tenant, parts_.sandbox_id) {}

Gateway::~Gateway() = default;

std::string Gateway::certificate() const {
  return parts_.secrets.empty() ? "" : parts_.authority.certificate();
}

void Gateway::set_policy(Policy policy) {
  parts_.policy = std::move(policy);
  for (Connection* connection : connections_) {
    connection->review();
  }
}

Task<> Gateway::serve(Network network) {
  TaskGroup tasks;
  co_await tasks.during(both(accept_connections(network.connections, tasks),
                             both(answer_queries(network.queries), ledger_.keep_count())));
}

Task<> Gateway::answer_queries(const base::Fd& socket) {
  const auto reply = [this](std::string_view query) { return reply_to(query); };
  while (true) {
    co_await until_readable(socket);
    answer_packet(socket, reply);
  }
}

std::string Gateway::reply_to(std::string_view query) {
  const std::optional<Question> question = read_question(query);
  if (!question) {
    return {};
  }
  if (question->name.empty()) {
    ledger_.denied({.host = "(malformed name)"},
                   refusal("built-in", "a DNS query held something other than a host's name"));
    return deny(*question);
  }
  const Destination name{.host = question->name};
  const Decision decision = decide(parts_.policy, parts_.config.host_rules, name);
  if (!decision.allowed) {
    ledger_.denied(name, decision);
    return deny(*question);
  }
  if (!parts_.names.knows(name.host)) {
    ledger_.looked_up(name, decision);
  }
  return answer(*question, parts_.names.address_for(name.host));
}

Task<> Gateway::accept_connections(const base::Fd& listener, TaskGroup& tasks) {
  while (true) {
    co_await until_readable(listener);
    base::Fd guest(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (guest) {
      admit(std::move(guest), tasks);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
      // Out of descriptors or memory. The connection waits in the queue.
      co_await sleep_for(std::chrono::milliseconds(100));
    }
  }
}

void Gateway::admit(base::Fd guest, TaskGroup& tasks) {
  const auto [address, port] = intended_for(guest);
  if (has_yardstick_ && port == kYardstickPort) {
    tasks.start(serve_yardstick(std::move(guest)));
    return;
  }
  const std::optional<std::string> name = parts_.names.name_at(address);
  const Destination destination{name.value_or(address.text()), port};
  const EgressLimits& limits = parts_.config.egress_limits;

  // Telling a guest why takes a task, so past these limits it is simply cut off.
  const bool is_full = tasks.size() >= limits.connections;
  if (is_full || !pace_.admit(limits.connections_per_second)) {
    ledger_.denied(destination, is_full ? refusal("egress-connections",
                                                  "the sandbox already has {} connections open",
                                                  limits.connections)
                                        : refusal("egress-connections-per-second",
                                                  "the sandbox may open {} connections a second",
                                                  limits.connections_per_second));
    const linger at_once{.l_onoff = 1};
    ::setsockopt(guest.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
    return;
  }

  Decision decision = decide(parts_.policy, parts_.config.host_rules, destination);
  if (!name && StandIns::is_in_range(address)) {
    decision = refusal("built-in", "{} stands for no name. Look the name up again", address.text());
  }
  if (decision.allowed) {
    tasks.start(run_connection(std::move(guest), destination, std::move(decision)));
  } else {
    ledger_.denied(destination, decision);
    tasks.start(turn_away(std::move(guest), decision.reason));
  }
}

Task<> Gateway::run_connection(base::Fd guest, Destination destination, Decision decision) {
  Connection connection(*this, std::move(destination), std::move(decision));
  const auto place = connections_.insert(connections_.end(), &connection);
  const base::ScopeExit forget([&] { connections_.erase(place); });
  co_await connection.run(std::move(guest));
}

}  // namespace mayfly::agent::egress
