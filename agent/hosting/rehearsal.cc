#include "agent/hosting/rehearsal.h"

#include "agent/guest/guest_channel.h"
#include "agent/hosting/rpc.h"

namespace mayfly::agent::hosting {
namespace {

/// The output is searched on the loop. A server that has printed this much has been heard enough.
constexpr std::size_t kMaxRehearsalOutput = 256 * base::kKiB;

/// Sends the request after whatever is queued. Returns whether the server has responded to it.
Task<bool> rehearse_request(GuestChannel& channel, Message request) {
  channel.queue(protocol::guest::Stdin{request.text() + "\n"});
  co_await channel.flush();
  LineSplitter lines;
  bool has_responded = false;
  const LineSplitter::Take take = [&](std::optional<std::string_view> line) {
    const std::optional<Message> envelope = line ? envelope_in(*line) : std::nullopt;
    has_responded |= envelope && envelope->kind != Message::Kind::kRequest;
  };
  for (std::size_t bytes = 0; !has_responded && bytes < kMaxRehearsalOutput;) {
    const std::optional<protocol::guest::Message> said = co_await channel.receive();
    if (!said || std::holds_alternative<protocol::guest::Exit>(*said)) {
      base::fail(base::ErrorKind::kGuestFailed, "the server ended before it had answered");
    }
    if (const auto* out = std::get_if<protocol::guest::Stdout>(&*said)) {
      bytes += out->bytes.size();
      lines.feed(out->bytes, take);
    }
  }
  co_return has_responded;
}

Task<> rehearse_server(protocol::guest::Exec unpark, Vm& vm) {
  GuestChannel channel(vm.connect());
  channel.queue(unpark);
  Message initialize{Message::Kind::kRequest, "1", "initialize", own_initialize_params()};
  const bool has_responded = co_await rehearse_request(channel, std::move(initialize));
  if (has_responded) {
    channel.queue(
        protocol::guest::Stdin{notification_of("notifications/initialized", "").text() + "\n"});
    Message list{Message::Kind::kRequest, "2", "tools/list", "{}"};
    co_await rehearse_request(channel, std::move(list));
  }
}

}  // namespace

Snapshots::Script rehearsal_of(const Spec& spec) {
  // The guest needs the command and the variables only if it has had to drop the parked server.
  const protocol::guest::Exec unpark{.id = new_id("exec"),
                                     .command = plan_launch(spec.command).start,
                                     .env = spec.env,
                                     .parking = protocol::guest::Parking::kUnpark};
  return std::bind_front(rehearse_server, unpark);
}

}  // namespace mayfly::agent::hosting
