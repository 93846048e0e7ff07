#include "api/mcp/instance.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "agent/sandboxes/commands.h"
#include "api/mcp/json_text.h"
#include "api/mcp/launch.h"
#include "api/mcp/starting.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

constexpr std::uint64_t kMaxLinesPerSecond = 1000;
constexpr std::size_t kMaxQuestions = 256;
constexpr std::string_view kSubscriptionKey = "io.modelcontextprotocol/subscriptionId";

/// The modern revision names a subscription by the id of the request that opened it.
void restore_subscription(Message& message, const std::string& id) {
  if (!text_at(message.body, {"_meta", kSubscriptionKey}).empty()) {
    message.body = with_text_at(message.body, {"_meta", kSubscriptionKey}, id);
  }
}

}  // namespace

Task<std::shared_ptr<Instance>> Instance::start(std::shared_ptr<Supplier> supplier) {
  Lease sandbox = co_await parked_server(supplier);
  const auto instance = std::make_shared<Instance>(*supplier, std::move(sandbox));
  supplier->hub().background().start(live(instance, supplier->services(), supplier->owner(),
                                          plan_launch(supplier->spec().command).start));
  auto stop = [owner = instance](Instance*) mutable { std::exchange(owner, {})->stop_.set({}); };
  co_return std::shared_ptr<Instance>(instance.get(), std::move(stop));
}

Instance::Instance(const Supplier& supplier, Lease sandbox)
    : sandbox_(std::move(sandbox)),
      isolation_(supplier.spec().isolation),
      timeout_(supplier.spec().timeout),
      denials_(sandbox_->denials()) {}

void Instance::add(const std::shared_ptr<Seat>& seat) {
  std::erase_if(seats_, [&](const auto& each) { return each.expired() || each.lock() == seat; });
  seats_.push_back(seat);
}

bool Instance::is_subscribed_to(const std::string& uri) const {
  return std::ranges::any_of(seats(),
                             [&](const auto& s) { return s->subscriptions.contains(uri); });
}

Task<Message> Instance::greet(std::string params, const Seat& seat, Outbox& related) {
  const agent::Turns::Turn turn = co_await greeters_.take();
  if (!greeting_) {
    Message response = co_await ask(request_of("initialize", std::move(params)), seat, related);
    if (response.kind == Message::Kind::kError) {
      co_return response;
    }
    greeting_ = std::move(response);
    tell(notification_of("notifications/initialized", ""));
  }
  co_return *greeting_;
}

Task<Message> Instance::ask(Message request, const Seat& seat, Outbox& related) {
  const std::uint64_t number = ++last_id_;
  Pending& pending = pending_[number];
  pending.seat = &seat;
  pending.related = &related;
  pending.id = std::exchange(request.id, std::to_string(number));
  pending.token = text_at(request.body, {"_meta", "progressToken"});
  if (!pending.token.empty()) {
    request.body = with_text_at(request.body, {"_meta", "progressToken"}, request.id);
  }
  const base::ScopeExit withdraw([&] {
    if (!pending.response && request.method != "initialize") {
      tell(notification_of("notifications/cancelled", with_text_at("", {"requestId"}, request.id)));
    }
    pending_.erase(number);
    show_denials();
  });
  pending.failure = ending_.value_or("");
  if (!ending_ && !input_.offer(request)) {
    pending.failure = explain("has stopped reading its stdin");
  }
  while (!pending.response && pending.failure.empty()) {
    pending.silence.set(timeout_);
    co_await pending.silence.passed();
    if (!pending.response && pending.failure.empty() && !awaits_an_answer(seat) &&
        request.method != "subscriptions/listen") {
      pending.failure = explain(fmt::format("did not answer in {:g} s. --timeout gives it longer",
                                            std::chrono::duration<double>(timeout_).count()));
    }
  }
  if (!pending.response) {
    base::fail(base::ErrorKind::kGuestFailed, "{}", pending.failure);
  }
  restore_subscription(*pending.response, pending.id);
  co_return std::move(*pending.response);
}

void Instance::tell(const Message& message) { input_.offer(message); }

// The server's streams.

Task<> Instance::live(std::shared_ptr<Instance> self, agent::Services& services,
                      agent::Caller owner, std::string command) {
  protocol::guest::Exec exec{.command = std::move(command),
                             .parking = protocol::guest::Parking::kUnpark};
  const agent::Output output = agent::at_once(std::bind_front(&Instance::take_event, self.get()));
  agent::Input& input = *self;
  const agent::Failure failure = co_await agent::failure_of(agent::first_of(
      agent::run_command(services, owner, *self->sandbox_, std::move(exec), input, output),
      self->stop_.passed()));
  if (failure) {
    self->end(fmt::format("has gone, because {}", failure->what()));
  }
}

Task<std::optional<protocol::guest::Message>> Instance::next_file_part() { co_return std::nullopt; }

Task<protocol::guest::Message> Instance::next_input() {
  co_await input_.until_filled();
  protocol::guest::Message line = protocol::guest::Stdin{input_.pop().text + "\n"};
  co_return line;
}

void Instance::take_event(const agent::Event& event) {
  if (const auto* out = std::get_if<protocol::guest::Stdout>(&event)) {
    // Bytes that make no line count too.
    if (out->bytes.contains('\n') || keeps_pace()) {
      lines_.feed(out->bytes, std::bind_front(&Instance::take_line, this));
    }
  } else if (const auto* err = std::get_if<protocol::guest::Stderr>(&event)) {
    words_.append(err->bytes);
    for (const auto& seat : seats()) {
      seat->client->show_stderr(err->bytes);
    }
  } else if (const auto* outcome = std::get_if<agent::Outcome>(&event)) {
    end(fmt::format("exited with {}", outcome->exit_code));
  }
}

void Instance::take_line(std::optional<std::string_view> line) {
  if (ending_) {
    return;
  }
  Message message;
  std::string fault =
      line ? "" : fmt::format("sent a message of over {} MiB", kMaxMessageBytes / base::kMiB);
  try {
    message = line ? parse_message(*line) : message;
  } catch (const RpcError& error) {
    fault = fmt::format("printed \"{}\" on stdout, which is only for JSON-RPC ({})",
                        base::printable(*line), base::printable(error.what()));
  }
  const bool is_response = message.kind > Message::Kind::kNotification;
  if (Pending* pending = find_pending(message.id); is_response && pending && !pending->response) {
    pending->response = std::move(message);
    pending->silence.set({});
    return;
  }
  if (!keeps_pace()) {
    return;
  }
  if (!fault.empty()) {
    show_notice(fault);
    // Under `server`, one tenant's request must not fail the others'. It times out instead.
    if (isolation_ != Isolation::kServer) {
      fail_requests(fault);
    }
  } else if (message.kind == Message::Kind::kRequest) {
    take_request(std::move(message));
  } else if (!is_response) {
    take_notification(std::move(message));
  }
}

/// Counts output that nobody asked for.
bool Instance::keeps_pace() {
  if (!pace_.admit(kMaxLinesPerSecond)) {
    end(fmt::format("was ended for flooding: over {} lines a second", kMaxLinesPerSecond));
  }
  return !ending_;
}

void Instance::take_request(Message request) {
  const auto all = seats();
  if (request.method == "ping") {
    tell(result_of(request.id, "{}"));
    return;
  }
  // Nobody can tell on whose behalf a shared server asks.
  if (isolation_ > Isolation::kSession || all.empty()) {
    tell(error_of(request.id, no_such_method(request.method)));
    return;
  }
  Seat& seat = *all.front();
  std::erase_if(seat.questions, [](const auto& entry) { return entry.second.asker.expired(); });
  const std::string id = std::exchange(request.id, std::to_string(++seat.last_question));
  if (seat.questions.size() < kMaxQuestions && way_to(seat).offer(request)) {
    seat.questions[request.id] = {weak_from_this(), id};
  } else {
    tell(error_of(id, RpcError(Code::kInternalError, "the client has too much to answer")));
  }
}

void Instance::take_notification(Message notification) {
  if (notification.method == "notifications/progress") {
    Pending* pending = find_pending(text_at(notification.body, {"progressToken"}));
    if (pending != nullptr && !pending->token.empty() && !pending->response &&
        pending->failure.empty()) {
      notification.body = with_text_at(notification.body, {"progressToken"}, pending->token);
      pending->related->offer(notification);
      pending->silence.set(timeout_);
    }
  } else if (Pending* pending =
                 find_pending(text_at(notification.body, {"_meta", kSubscriptionKey}))) {
    restore_subscription(notification, pending->id);
    pending->related->offer(notification);
  } else {
    spread(std::move(notification));
  }
}

void Instance::spread(Message notification) {
  const std::string& method = notification.method;
  const bool is_about_a_list = method.ends_with("/list_changed");
  const bool is_update = method == "notifications/resources/updated";
  for (const auto& seat : seats()) {
    // Every fork would say the same of its lists, and the client would ask each time.
    bool is_for_it = isolation_ == Isolation::kCall     ? !is_about_a_list && !is_update
                     : isolation_ == Isolation::kServer ? is_about_a_list
                                                        : true;
    if (is_update && isolation_ > Isolation::kSession) {
      is_for_it = seat->subscriptions.contains(string_at(notification.body, {"uri"}));
    } else if (method == "notifications/cancelled") {
      const std::string_view id = text_at(notification.body, {"requestId"});
      const auto question = std::ranges::find_if(seat->questions, [&](const auto& entry) {
        return entry.second.id == id && entry.second.asker.lock().get() == this;
      });
      if ((is_for_it = question != seat->questions.end())) {
        notification.body = with_text_at(notification.body, {"requestId"}, question->first);
        seat->questions.erase(question);
      }
    }
    if (is_for_it) {
      if (method == "notifications/tools/list_changed") {
        seat->checked_tools.clear();
      }
      way_to(*seat).offer(notification);
    }
  }
}

// Its clients.

std::vector<std::shared_ptr<Seat>> Instance::seats() const {
  std::vector<std::shared_ptr<Seat>> all;
  for (const std::weak_ptr<Seat>& each : seats_) {
    if (auto seat = each.lock()) {
      all.push_back(std::move(seat));
    }
  }
  return all;
}

Instance::Pending* Instance::find_pending(std::string_view id) {
  std::uint64_t number = 0;
  std::from_chars(id.begin(), id.end(), number);
  const auto found = pending_.find(number);
  return found == pending_.end() ? nullptr : &found->second;
}

/// Over stdio nothing says what a message belongs to. The newest request is the best guess.
Outbox& Instance::way_to(const Seat& seat) {
  for (const auto& [number, pending] : pending_ | std::views::reverse) {
    if (pending.seat == &seat) {
      return *pending.related;
    }
  }
  return seat.client->outbox();
}

bool Instance::awaits_an_answer(const Seat& seat) const {
  return std::ranges::any_of(
      seat.questions, [&](const auto& entry) { return entry.second.asker.lock().get() == this; });
}

void Instance::show_denials() {
  for (; denials_shown_ < denials_.seen().size(); ++denials_shown_) {
    for (const auto& seat : seats()) {
      seat->client->show_denial(denials_.seen()[denials_shown_], "--allow");
    }
  }
}

/// What a server prints for one tenant is not for another to read.
std::string Instance::explain(std::string_view what) const {
  return isolation_ == Isolation::kServer
             ? "the server has failed. The agent's log has its last lines"
             : words_.explain(what, denials_.seen());
}

void Instance::fail_requests(std::string_view what) {
  for (auto& [number, pending] : pending_) {
    pending.failure = explain(what);
    pending.silence.set({});
  }
}

void Instance::show_notice(std::string_view what) {
  for (const auto& seat : seats()) {
    seat->client->show_notice(fmt::format("the server {}", what));
  }
}

void Instance::end(std::string_view what) {
  if (!ending_) {
    ending_ = explain(what);
    show_notice(what);
    fail_requests(what);
    stop_.set({});
  }
}

}  // namespace mayfly::api::mcp
