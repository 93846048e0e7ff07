#include "agent/gateway/gateway.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "agent/async/io_threads.h"
#include "agent/gateway/connection.h"
#include "agent/gateway/dns.h"
#include "agent/gateway/proxy_connection.h"
#include "agent/net/stream.h"
#include "base/scope_exit.h"

namespace mayfly::agent::gateway {
namespace {

/// Answers one packet, if one is waiting, from the address that it was sent to. An empty reply is
/// not sent.
void answer_packet(const base::Fd& socket,
                   const std::function<std::string(std::string_view)>& reply) {
  // A question is at the start of its packet, and at most 271 bytes long with the header.
  std::array<char, 512> packet;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(in_pktinfo))> control{};
  sockaddr_in sender{};
  iovec bytes{packet.data(), packet.size()};
  msghdr message{.msg_name = &sender,
                 .msg_namelen = sizeof(sender),
                 .msg_iov = &bytes,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  const ssize_t size = ::recvmsg(socket.get(), &message, MSG_DONTWAIT);
  if (size < 0) {
    return;
  }
  std::string response = reply({packet.data(), static_cast<std::size_t>(size)});
  if (response.empty()) {
    return;
  }
  if (cmsghdr* header = CMSG_FIRSTHDR(&message)) {
    in_pktinfo route{};
    std::memcpy(&route, CMSG_DATA(header), sizeof(route));
    route.ipi_spec_dst = route.ipi_addr;
    std::memcpy(CMSG_DATA(header), &route, sizeof(route));
  }
  bytes = {response.data(), response.size()};
  ::sendmsg(socket.get(), &message, MSG_DONTWAIT);
}

/// Returns where the guest believes that it has connected.
std::pair<Address, std::uint16_t> original_destination(const base::Fd& connection) {
  sockaddr_in local{};
  socklen_t size = sizeof(local);
  ::getsockname(connection.get(), reinterpret_cast<sockaddr*>(&local), &size);
  return {Address::from_v4(ntohl(local.sin_addr.s_addr)), ntohs(local.sin_port)};
}

Task<> holding([[maybe_unused]] FairShare::Unit share, Task<> connection) {
  co_await std::move(connection);
}

}  // namespace

void Gateway::set_policy(Policy policy) {
  {
    const std::scoped_lock lock(mutex_);
    parts_.policy = std::move(policy);
  }
  for (Connection* connection : connections_) {
    connection->review();
  }
}

Task<> Gateway::until_delivered() {
  const Clock::time_point give_up = Clock::now() + kTimeToDeliver;
  while (std::ranges::any_of(connections_, &Connection::has_undelivered_bytes) &&
         Clock::now() < give_up) {
    co_await sleep_for(std::chrono::milliseconds(5));
  }
  // Bytes that a relay has read and is about to write are in no socket.
  if (!connections_.empty()) {
    co_await until_io_threads_catch_up();
  }
}

Task<> Gateway::until_changed() {
  while (!std::exchange(has_changed_, false)) {
    co_await changed_.wait();
  }
}

void Gateway::note_change() {
  has_changed_ = true;
  changed_.notify();
}

Decision Gateway::charge_sent_bytes(std::size_t bytes) {
  const std::uint64_t limit = parts_.options.limits.sent_bytes;
  const std::scoped_lock lock(mutex_);
  std::uint64_t& sent = parts_.sent_bytes;
  if (sent + bytes > limit) {
    return refusal("egress-sent-mib", "the sandbox has sent its limit of {} MiB",
                   limit / base::kMiB);
  }
  if (sent / kBytesWorthStoring != (sent + bytes) / kBytesWorthStoring) {
    tell_main_loop([this] { note_change(); });
  }
  sent += bytes;
  return {.allowed = true};
}

Task<> Gateway::serve(base::Fd connections, base::Fd queries) {
  const base::ScopeExit record_last_sums([this] { recorder_.record_sums(); });
  TaskGroup tasks;
  co_await tasks.during(both(accept_connections(connections, tasks),
                             both(answer_queries(queries), recorder_.keep_recording_sums())));
}

Task<> Gateway::answer_queries(const base::Fd& socket) {
  while (true) {
    co_await until_readable(socket);
    answer_packet(socket, [this](std::string_view query) { return reply_to(query); });
  }
}

std::string Gateway::reply_to(std::string_view query) {
  const std::optional<Question> question = read_question(query);
  if (!question) {
    return {};
  }
  if (question->name.empty()) {
    recorder_.denied({.host = "(malformed name)"},
                     refusal("built-in", "a DNS query held something other than a host's name"));
    return deny(*question);
  }
  const Destination name{.host = question->name};
  const Decision decision = decide(parts_.policy, parts_.options.host_rules, name);
  if (!decision.allowed) {
    // Programs ask whether a host has a service record, and carry on when it has none.
    const Destination host{.host = host_in_question(*question)};
    const Decision on_host =
        host.host == name.host ? decision : decide(parts_.policy, parts_.options.host_rules, host);
    if (!on_host.allowed) {
      recorder_.denied(host, on_host);
    }
    return deny(*question);
  }
  if (!parts_.names.knows(name.host)) {
    recorder_.looked_up(name, decision);
    note_change();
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
  const auto [address, port] = original_destination(guest);
  const std::optional<std::string> name = parts_.names.name_at(address);
  const Destination destination{name.value_or(address.text()), port};
  const Limits& limits = parts_.options.limits;

  // Telling a guest why takes a task, so past these limits it is simply cut off.
  FairShare::Unit share = parts_.connections ? parts_.connections->take(parts_.tenant) : nullptr;
  std::optional<Decision> excess;
  if (tasks.size() >= limits.connections) {
    excess = refusal("egress-connections", "the sandbox already has {} connections open",
                     limits.connections);
  } else if (parts_.connections && !share) {
    excess = refusal("built-in", "the tenant's guests have their share of the host's connections");
  } else if (!limiter_.admit(limits.connections_per_second)) {
    excess = refusal("egress-connections-per-second",
                     "the sandbox may open {} connections a second", limits.connections_per_second);
  }
  if (excess) {
    recorder_.denied(destination, *excess);
    const linger at_once{.l_onoff = 1};
    ::setsockopt(guest.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
    return;
  }

  Decision decision = decide(parts_.policy, parts_.options.host_rules, destination);
  if (!name && FakeIps::is_in_range(address)) {
    decision = refusal("built-in", "{} stands for no name. Look the name up again", address.text());
  }
  if (decision.allowed) {
    tasks.start(holding(std::move(share),
                        run_connection(std::move(guest), destination, std::move(decision))));
  } else {
    recorder_.denied(destination, decision);
    tasks.start(holding(std::move(share), refuse_connection(std::move(guest), decision.reason)));
  }
}

Task<> Gateway::run_connection(base::Fd guest, Destination destination, Decision decision) {
  Connection connection(*this, std::move(destination), std::move(decision));
  const auto entry = connections_.insert(connections_.end(), &connection);
  const base::ScopeExit forget([&] { connections_.erase(entry); });
  co_await connection.run(std::move(guest));
}

}  // namespace mayfly::agent::gateway
