#include "agent/hosting/session.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/random.h"

namespace mayfly::agent::hosting {
namespace {

Task<std::optional<Message>> refuse_request(std::string id, std::string why) {
  const RpcError error(Code::kInvalidRequest, why);
  co_return error_of(std::move(id), error);
}

/// A session is in use for as long as a request or a stream is open.
constexpr std::chrono::minutes kIdleLimitWithVm{15};
constexpr std::chrono::minutes kIdleLimit{24 * 60};

std::uint64_t memory_per_vm(const SessionContext& context) {
  const TenantTemplate* own = context.own_template();
  return own != nullptr ? own->spec.memory_bytes
                        : std::get<const Definition*>(context.find_template())->memory_bytes;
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

std::string SessionTable::add(std::shared_ptr<Session> session, std::string endpoint,
                              std::string id) {
  const SessionContext& context = session->context();
  const auto is_of_tenant = [&](const auto& entry) {
    return entry.value->client().caller.tenant == session->client().caller.tenant;
  };
  if (std::ranges::count_if(sessions_ | std::views::values, is_of_tenant) >= kMaxSessions &&
      !drop_idlest(is_of_tenant)) {
    base::fail(base::ErrorKind::kOverLimit, "{} MCP sessions are in use already", kMaxSessions);
  }
  // Most clients leave without ending their session, and its VM must not keep the next one out.
  const bool has_vm = context.spec().isolation == Isolation::kSession;
  if (has_vm && !context.local().has_memory_for(2 * memory_per_vm(context))) {
    drop_idlest([&](const auto& entry) {
      return is_of_tenant(entry) && entry.idle_limit == kIdleLimitWithVm;
    });
  }
  if (id.empty()) {
    id = context.service().id_prefix() + base::random_hex(16);
  }
  session->client().secret = endpoint + " " + id;
  sessions_[id] = {.value = std::move(session),
                   .idle_limit = has_vm ? kIdleLimitWithVm : kIdleLimit,
                   .endpoint = std::move(endpoint)};
  return id;
}

std::shared_ptr<Session> SessionTable::find(const std::string& id, const std::string& endpoint) {
  const auto found = sessions_.find(id);
  if (found == sessions_.end() || found->second.endpoint != endpoint) {
    return nullptr;
  }
  found->second.used_at = Clock::now();
  return found->second.value;
}

void SessionTable::end(const std::string& id) {
  if (const auto ended = sessions_.extract(id)) {
    Session& session = *ended.mapped().value;
    session.end();
    just_ended_[session.client().secret] = {.idle_limit = kIdleLimitWithVm};
  }
}

void SessionTable::sweep() {
  drop_idle(sessions_);
  drop_idle(just_ended_);
}

bool SessionTable::drop_idlest(const std::function<bool(const IdleEntry<Session>&)>& among) {
  auto unused = sessions_ | std::views::filter([&](const auto& each) {
                  return each.second.value.use_count() == 1 && among(each.second);
                });
  const auto idlest =
      std::ranges::min_element(unused, {}, [](const auto& each) { return each.second.used_at; });
  return idlest != unused.end() && sessions_.extract(idlest.base());
}

}  // namespace mayfly::agent::hosting
