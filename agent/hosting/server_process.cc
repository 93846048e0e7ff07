#include "agent/hosting/server_process.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "agent/async/worker.h"
#include "agent/hosting/hosting.h"
#include "agent/hosting/setup.h"
#include "agent/sandbox/fields.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mayfly::agent::hosting {
namespace {

constexpr std::uint64_t kMaxLinesPerSecond = 1000;
constexpr std::uint64_t kMaxLogLinesPerSecond = 20'000;
constexpr std::uint64_t kReportsPerSecond = 20;
constexpr std::size_t kMaxQuestions = 256;
constexpr std::size_t kMaxTaskTokens = 1024;
constexpr std::size_t kMaxTaskTokenBytes = 1024;
constexpr std::string_view kRelatedTaskKey = "io.modelcontextprotocol/related-task";
constexpr std::chrono::seconds kTimeToExit{5};
constexpr std::string_view kSubscriptionKey = "io.modelcontextprotocol/subscriptionId";

/// The modern revision names a subscription by the id of the request that opened it.
void restore_subscription(Message& message, const std::string& id) {
  if (!text_at(message.body, {"_meta", kSubscriptionKey}).empty()) {
    message.body = with_text_at(message.body, {"_meta", kSubscriptionKey}, id);
  }
}

/// Of one of our ids or tokens. Zero for anything else.
std::uint64_t number_in(std::string_view id) {
  std::uint64_t number = 0;
  std::from_chars(id.begin(), id.end(), number);
  return number;
}

std::string related_task(const Message& message) {
  return string_at(message.body, {"_meta", kRelatedTaskKey, "taskId"});
}

/// The specification has these wait for as long as a subscription or a task lasts.
bool may_wait_for_ever(std::string_view method) {
  return method == "subscriptions/listen" || method == "tasks/result";
}

/// Bytes that are not UTF-8 become U+FFFD, as in the official TypeScript client.
Message parse_output(std::string_view line) {
  try {
    return parse_message(line);
  } catch (const RpcError&) {
    if (is_utf8(line)) {
      throw;
    }
  }
  Message message = parse_message(string_at(json_string(line), {}));
  message.was_repaired = true;
  return message;
}

}  // namespace

Task<std::shared_ptr<ServerProcess>> ServerProcess::start(SessionContextRef context) {
  SandboxLease sandbox = co_await parked_server(context);
  const auto process = std::make_shared<ServerProcess>(*context, std::move(sandbox));
  context->hosting().background.start(run(process, plan_launch(context->spec().command).start));
  auto stop = [owner = process](ServerProcess*) mutable {
    std::exchange(owner, {})->stop_.set({});
  };
  co_return std::shared_ptr<ServerProcess>(process.get(), std::move(stop));
}

ServerProcess::ServerProcess(const SessionContext& context, SandboxLease sandbox)
    : sandbox_(std::move(sandbox)),
      isolation_(context.spec().isolation),
      is_lasting_(context.spec().is_lasting),
      usual_timeout_(context.spec().timeout),
      timeout_(usual_timeout_ * (is_lasting_ ? kTimeoutsToStart : 1)),
      denials_(sandbox_->collect_denials()) {}

void ServerProcess::add(const std::shared_ptr<ClientState>& state) {
  std::erase_if(clients_, [&](const auto& each) { return each.expired() || each.lock() == state; });
  clients_.push_back(state);
}

bool ServerProcess::is_subscribed_to(const std::string& uri) const {
  return std::ranges::any_of(clients(),
                             [&](const auto& s) { return s->subscriptions.contains(uri); });
}

Task<Message> ServerProcess::initialize(std::string params, const ClientState& state,
                                        Outbox& related) {
  const AsyncMutex::Lock lock = co_await handshake_mutex_.lock();
  if (!handshake_) {
    Message response = co_await ask(request_of("initialize", std::move(params)), state, related);
    if (response.kind == Message::Kind::kError) {
      co_return response;
    }
    handshake_ = std::move(response);
    send(notification_of("notifications/initialized", ""));
  }
  co_return *handshake_;
}

Task<Message> ServerProcess::ask(Message request, const ClientState& state, Outbox& related) {
  const std::uint64_t number = ++last_id_;
  Pending& pending = pending_[number];
  pending.state = &state;
  pending.related = &related;
  pending.id = std::exchange(request.id, std::to_string(number));
  pending.method = request.method;
  pending.task = request.method == "tasks/result" ? string_at(request.body, {"taskId"}) : "";
  pending.token = text_at(request.body, {"_meta", "progressToken"});
  if (!pending.token.empty()) {
    request.body = with_text_at(request.body, {"_meta", "progressToken"}, request.id);
  }
  const base::ScopeExit withdraw([&] {
    if (!pending.response && request.method != "initialize") {
      send(notification_of("notifications/cancelled", with_text_at("", {"requestId"}, request.id)));
    }
    pending_.erase(number);
    show_denials();
  });
  pending.failure = ending_.value_or("");
  if (!ending_ && !send(request)) {
    pending.failure = explain("has stopped reading its stdin");
  }
  while (!pending.response && pending.failure.empty()) {
    pending.silence.set(timeout_);
    co_await pending.silence.passed();
    const bool has_asked = std::ranges::any_of(state.questions, [&](const auto& entry) {
      return entry.second.asker.lock().get() == this;
    });
    if (!pending.response && pending.failure.empty() && !may_wait_for_ever(request.method) &&
        !has_asked) {
      pending.failure = explain(fmt::format("did not answer in {:g} s. --timeout gives it longer",
                                            std::chrono::duration<double>(timeout_).count()));
    }
  }
  if (!pending.response) {
    base::fail(base::ErrorKind::kGuestFailed, "{}", pending.failure);
  }
  timeout_ = usual_timeout_;
  restore_subscription(*pending.response, pending.id);
  co_return std::move(*pending.response);
}

// The server's streams.

Task<> ServerProcess::run(std::shared_ptr<ServerProcess> self, std::string command) {
  using enum protocol::guest::Parking;
  protocol::guest::Exec exec{.command = std::move(command),
                             .parking = self->is_lasting_ ? kNone : kUnpark};
  const Output output = std::bind_front(&ServerProcess::take_event, self.get());
  const Failure failure = co_await failure_of(
      first_of(self->sandbox_->exec(std::move(exec), self->stdin_, output), self->until_stopped()));
  if (failure) {
    self->end(fmt::format("has gone, because {}", failure->what()));
  }
}

/// As a desktop's client does, this closes stdin first, so that a server can write out its data.
Task<> ServerProcess::until_stopped() {
  co_await stop_.passed();
  if (is_lasting_ && !ending_) {
    stdin_.queue.close();
    co_await sleep_for(kTimeToExit);
  }
}

Task<> ServerProcess::take_event(Event event) {
  if (const auto* out = std::get_if<protocol::guest::Stdout>(&event)) {
    listened_ += Clock::now() - listening_since_;
    const base::ScopeExit listen_again([this] { listening_since_ = Clock::now(); });
    // Bytes that make no line count too.
    if (out->bytes.contains('\n') || admit_line()) {
      std::vector<std::optional<std::string>> lines;
      lines_.feed(out->bytes, [&](std::optional<std::string_view> line) {
        if (line && !line->contains("\"jsonrpc\"")) {
          take_log_line(*line);
        } else {
          lines.emplace_back(line);
        }
      });
      for (const std::optional<std::string>& line : lines) {
        co_await take_line(line);
      }
    }
  } else if (const auto* err = std::get_if<protocol::guest::Stderr>(&event)) {
    stderr_.append(err->bytes);
    for (const auto& state : clients()) {
      state->client->show_stderr(err->bytes);
    }
  } else if (const auto* outcome = std::get_if<Outcome>(&event)) {
    end(fmt::format("exited with {}", outcome->exit_code));
  }
}

Task<> ServerProcess::take_line(const std::optional<std::string>& line) {
  if (ending_) {
    co_return;
  }
  if (!line) {
    take_unreadable(envelope_in(lines_.outline()),
                    fmt::format("sent a message of over {} MiB", kMaxMessageBytes / base::kMiB));
    co_return;
  }
  Message message;
  try {
    std::function<void()> parse = [&] { message = parse_output(*line); };
    co_await run_off_loop(sandbox_->record().tenant, line->size(), std::move(parse));
  } catch (const RpcError& error) {
    take_unreadable(envelope_in(*line),
                    fmt::format("sent a message that cannot be read ({}): {}",
                                base::printable(error.what()), base::printable(*line)));
    co_return;
  }
  // It may have ended while a long line was parsed.
  if (ending_) {
    co_return;
  }
  if (message.was_repaired) {
    report_fault("sent text that is not Unicode, which became U+FFFD");
  }
  const bool is_response = message.kind > Message::Kind::kNotification;
  if (Pending* pending = find_pending(message.id); is_response && pending && !pending->response) {
    const std::uint64_t number = number_in(message.id);
    take_response(number, std::move(message));
  } else if (!admit_line()) {
    co_return;
  } else if (message.kind == Message::Kind::kRequest) {
    take_request(std::move(message));
  } else if (!is_response) {
    take_notification(std::move(message));
  } else if (message.id.empty()) {
    report_fault("sent an error for no request: " + base::printable(message.body));
  }
}

/// Many servers log on stdout, so these have a far higher limit than messages, and cost little.
void ServerProcess::take_log_line(std::string_view line) {
  if (ending_) {
    return;
  }
  if (!log_limiter_.admit(kMaxLogLinesPerSecond, listened_)) {
    end(fmt::format("was ended for flooding: over {} log lines a second", kMaxLogLinesPerSecond));
  } else if (report_limiter_.admit(kReportsPerSecond)) {
    show_notice("printed this on stdout, which is only for JSON-RPC: " + base::printable(line));
  }
}

/// Only the request that the message belongs to fails, if there is one.
void ServerProcess::take_unreadable(const std::optional<Message>& envelope,
                                    std::string_view fault) {
  if (!admit_line()) {
    return;
  }
  report_fault(fault);
  if (envelope && envelope->kind == Message::Kind::kRequest) {
    send(error_of(envelope->id, RpcError(Code::kInvalidRequest, "the request cannot be read")));
  } else if (Pending* pending = envelope ? find_pending(envelope->id) : nullptr) {
    fail_request(*pending, fault);
  }
}

/// Counts output that nobody asked for.
bool ServerProcess::admit_line() {
  if (!limiter_.admit(kMaxLinesPerSecond, listened_)) {
    end(fmt::format("was ended for flooding: over {} lines a second", kMaxLinesPerSecond));
  }
  return !ending_;
}

void ServerProcess::take_response(std::uint64_t number, Message response) {
  Pending& pending = pending_.at(number);
  if (!pending.task.empty()) {
    std::erase_if(task_tokens_,
                  [&](const auto& entry) { return entry.second.task == pending.task; });
  } else if (!pending.token.empty() && isolation_ == Isolation::kSession) {
    TaskToken kept{string_at(response.body, {"task", "taskId"}), pending.token};
    if (!kept.task.empty() && kept.task.size() + kept.token.size() <= kMaxTaskTokenBytes) {
      task_tokens_[number] = std::move(kept);
    }
    if (task_tokens_.size() > kMaxTaskTokens) {
      task_tokens_.erase(task_tokens_.begin());
    }
  }
  pending.response = std::move(response);
  pending.silence.set({});
}

void ServerProcess::take_request(Message request) {
  const auto all = clients();
  if (request.method == "ping") {
    send(result_of(request.id, "{}"));
    return;
  }
  // Nobody can tell on whose behalf a shared server asks.
  if (isolation_ > Isolation::kSession || all.empty()) {
    send(error_of(request.id, no_such_method(request.method)));
    return;
  }
  ClientState& state = *all.front();
  std::erase_if(state.questions, [](const auto& entry) { return entry.second.asker.expired(); });
  const std::string id = std::exchange(request.id, std::to_string(++state.last_question));
  if (state.questions.size() < kMaxQuestions &&
      outbox_for(state, related_task(request)).offer(request)) {
    state.questions[request.id] = {weak_from_this(), id};
  } else {
    send(error_of(id, RpcError(Code::kInternalError, "the client has too much to answer")));
  }
}

void ServerProcess::take_notification(Message notification) {
  const std::string& method = notification.method;
  // Under `call`, every fork would say the same, and each call would have to list the tools again.
  if (isolation_ != Isolation::kCall && (method == "notifications/tools/list_changed" ||
                                         method == "notifications/prompts/list_changed")) {
    for (const auto& state : clients()) {
      state->forget_checks();
    }
  }
  const std::string_view subscription = text_at(notification.body, {"_meta", kSubscriptionKey});
  const std::string_view cancelled =
      method == "notifications/cancelled" ? text_at(notification.body, {"requestId"}) : "";
  if (method == "notifications/progress") {
    take_progress(std::move(notification));
  } else if (Pending* listen = find_pending(cancelled);
             listen != nullptr && listen->method == "subscriptions/listen" && !listen->response) {
    // The server has ended a subscription, and this comes in place of a response.
    const std::uint64_t number = number_in(cancelled);
    notification.body = with_text_at(notification.body, {"requestId"}, listen->id);
    take_response(number, std::move(notification));
  } else if (subscription.empty()) {
    broadcast(std::move(notification));
  } else if (Pending* pending = find_pending(subscription)) {
    restore_subscription(notification, pending->id);
    pending->related->offer(notification);
  }
}

void ServerProcess::take_progress(Message notification) {
  const std::string token(text_at(notification.body, {"progressToken"}));
  if (const auto kept = task_tokens_.find(number_in(token)); kept != task_tokens_.end()) {
    notification.body = with_text_at(notification.body, {"progressToken"}, kept->second.token);
    // Tasks are offered only where the server has one client.
    for (const auto& state : clients()) {
      outbox_for(*state, kept->second.task).offer(notification);
    }
  } else if (Pending* pending = find_pending(token);
             pending != nullptr && !pending->token.empty() && !pending->response &&
             pending->failure.empty()) {
    notification.body = with_text_at(notification.body, {"progressToken"}, pending->token);
    pending->related->offer(notification);
    pending->silence.set(timeout_);
  }
}

void ServerProcess::broadcast(Message notification) {
  const std::string& method = notification.method;
  const bool is_about_a_list = method.ends_with("/list_changed");
  const bool is_update = method == "notifications/resources/updated";
  for (const auto& state : clients()) {
    // Every fork would say the same of its lists, and the client would ask each time.
    bool is_for_it = isolation_ == Isolation::kCall     ? !is_about_a_list && !is_update
                     : isolation_ == Isolation::kServer ? is_about_a_list
                                                        : true;
    if (is_update && isolation_ > Isolation::kSession) {
      is_for_it = state->subscriptions.contains(string_at(notification.body, {"uri"}));
    } else if (method == "notifications/cancelled") {
      const std::string_view id = text_at(notification.body, {"requestId"});
      const auto question = std::ranges::find_if(state->questions, [&](const auto& entry) {
        return entry.second.id == id && entry.second.asker.lock().get() == this;
      });
      if ((is_for_it = question != state->questions.end())) {
        notification.body = with_text_at(notification.body, {"requestId"}, question->first);
        state->questions.erase(question);
      }
    }
    if (is_for_it) {
      outbox_for(*state, related_task(notification)).offer(notification);
    }
  }
}

// Its clients.

std::vector<std::shared_ptr<ClientState>> ServerProcess::clients() const {
  std::vector<std::shared_ptr<ClientState>> all;
  for (const std::weak_ptr<ClientState>& each : clients_) {
    if (auto state = each.lock()) {
      all.push_back(std::move(state));
    }
  }
  return all;
}

ServerProcess::Pending* ServerProcess::find_pending(std::string_view id) {
  const auto found = pending_.find(number_in(id));
  return found == pending_.end() ? nullptr : &found->second;
}

/// Over stdio only a task says what a message belongs to. Otherwise the newest request is the best
/// guess, but for tasks/get, whose client has asked for a poll and not for a stream.
Outbox& ServerProcess::outbox_for(const ClientState& state, std::string_view task) {
  for (const auto& [number, pending] : pending_) {
    if (pending.state == &state && !task.empty() && pending.task == task) {
      return *pending.related;
    }
  }
  for (const auto& [number, pending] : pending_ | std::views::reverse) {
    if (pending.state == &state && pending.method != "tasks/get") {
      return *pending.related;
    }
  }
  return state.client->outbox;
}

void ServerProcess::show_denials() {
  for (; denials_shown_ < denials_.seen().size(); ++denials_shown_) {
    for (const auto& state : clients()) {
      state->client->show_denial(denials_.seen()[denials_shown_], "--allow");
    }
  }
}

/// What a server prints for one tenant is not for another to read.
std::string ServerProcess::explain(std::string_view what) const {
  return isolation_ == Isolation::kServer
             ? "the server has failed. The agent's log has its last lines"
             : stderr_.explain(what, denials_.seen());
}

void ServerProcess::fail_request(Pending& pending, std::string_view what) const {
  pending.failure = explain(what);
  pending.silence.set({});
}

void ServerProcess::report_fault(std::string_view what) {
  if (report_limiter_.admit(kReportsPerSecond)) {
    show_notice(what);
  }
}

void ServerProcess::show_notice(std::string_view what) {
  for (const auto& state : clients()) {
    state->client->show_notice(fmt::format("the server {}", what));
  }
}

void ServerProcess::end(std::string_view what) {
  if (!ending_) {
    ending_ = explain(what);
    show_notice(what);
    for (auto& [number, pending] : pending_) {
      fail_request(pending, what);
    }
    stop_.set({});
  }
}

}  // namespace mayfly::agent::hosting
