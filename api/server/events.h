// Makes a reply of a call's events: a stream of server-sent events, or one JSON document.
#pragma once

#include <string>
#include <string_view>

#include "api/server/request.h"
#include "api/wire/run_reply.h"

namespace mayfly::api {

inline constexpr std::string_view kEventsType = "text/event-stream; charset=utf-8";

/// A silent stream gets a comment this often, which keeps proxies from closing it.
inline constexpr std::chrono::seconds kCommentInterval{10};

/// An empty name is the default kind of event.
Task<> send_event(Request& request, std::string_view name, const base::Json& data,
                  bool last = false);

/// Starts the reply before there is an event.
Task<> open_events(Request& request);

/// Runs `sender` while the client listens, and keeps a silent stream alive. Once the reply has
/// begun, a failure becomes its last event.
Task<> stream_events(Request& request, Task<> sender);

/// The fields that say how a command ended.
base::Json exit_json(const agent::Outcome& outcome);

/// Adds each event to `reply`, and sends that after the last.
agent::Output gather(Request& request, RunReply& reply);

}  // namespace mayfly::api
