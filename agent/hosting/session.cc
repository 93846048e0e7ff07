#include "agent/hosting/session.h"

#include "agent/hosting/json_text.h"
#include "base/error.h"

namespace mayfly::agent::hosting {
namespace {

Task<std::optional<Message>> refuse_request(std::string id, std::string why) {
  const RpcError error(Code::kInvalidRequest, why);
  co_return error_of(std::move(id), error);
}

}  // namespace

Task<std::optional<Message>> Session::answer(Message request, Outbox& related) {
  std::erase_if(requests_, [](const auto& entry) { return entry.second.expired(); });
  if (requests_.size() >= kMaxRequests) {
    return refuse_request(request.id, fmt::format("{} requests are open already", kMaxRequests));
  }
  Cancel cancel = std::make_shared<Deadline>();
  if (!requests_.emplace(request.id, cancel).second) {
    return refuse_request(request.id, "another open request has that id");
  }
  if (request.was_repaired) {
    client().show_notice("the client sent half of a surrogate pair, which became U+FFFD");
  }
  return respond(std::move(request), related, std::move(cancel));
}

void Session::receive(Message message) {
  if (message.method != "notifications/cancelled") {
    server_->receive(std::move(message));
    return;
  }
  const std::string_view id = text_at(message.body, {"requestId"});
  const auto found =
      requests_.find(id.starts_with('"') ? json_string(string_at(id, {})) : std::string(id));
  if (const Cancel cancel = found == requests_.end() ? nullptr : found->second.lock()) {
    cancel->set({});
  }
}

void Session::end() {
  client().is_done = true;
  client().leave();
  for (const auto& [id, open] : requests_) {
    if (const Cancel cancel = open.lock()) {
      cancel->set({});
    }
  }
}

Task<std::optional<Message>> Session::respond(Message request, Outbox& related, Cancel cancel) {
  const std::string id = request.id;
  std::optional<Message> response;
  try {
    co_await first_of(into(response, server_->answer(std::move(request), related)),
                      cancel->passed());
  } catch (const boost::system::system_error&) {
    // The connection is ending.
    throw;
  } catch (const std::exception& error) {
    response = error_of(id, error);
  }
  if (cancel->left() <= Clock::duration::zero()) {
    response.reset();
  } else if (response) {
    response->id = id;
  }
  cancel.reset();
  co_return response;
}

}  // namespace mayfly::agent::hosting
