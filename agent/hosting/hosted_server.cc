// A proxy for someone else's MCP server: what it is asked, and what of its answers is passed on.

#include <climits>

#include <nlohmann/json.hpp>

#include "agent/hosting/hosting.h"
#include "agent/hosting/setup.h"
#include "agent/hosting/tool_guard.h"
#include "agent/net/digest.h"
#include "base/scope_exit.h"

namespace mayfly::agent::hosting {
namespace {

using ProcessRef = std::shared_ptr<ServerProcess>;

constexpr std::size_t kMaxSubscriptions = 1024;
constexpr std::size_t kMaxInlinedLinks = 32;
constexpr std::size_t kMaxReplayedBytes = 64 * base::kKiB;
/// Since the modern revision, tasks are an extension.
constexpr std::string_view kTasksExtension = "io.modelcontextprotocol/tasks";

/// A server that holds other secrets, or other files, is another server.
std::string sharing_key(const SessionContext& context) {
  std::string key = context.owner().tenant + fingerprint_of(context.spec());
  for (const gateway::Secret& secret : context.spec().network.secrets) {
    key += sha256(secret.value);
  }
  return key + context.spec().files_digest;
}

/// Tasks would outlive a call's VM, and one client of a shared server could read another's.
bool is_offered(std::string_view method, Isolation isolation) {
  const bool subscribes = method.ends_with("subscribe") || method == "subscriptions/listen";
  return isolation == Isolation::kSession ||
         !(method.starts_with("tasks/") || (isolation == Isolation::kCall && subscribes));
}

std::string without_what_is_not_offered(std::string handshake, Isolation isolation) {
  if (isolation != Isolation::kSession) {
    handshake = with_text_at(handshake, {"capabilities", "tasks"}, "");
    handshake = with_text_at(handshake, {"capabilities", "extensions", kTasksExtension}, "");
  }
  if (isolation == Isolation::kCall) {
    handshake = with_text_at(handshake, {"capabilities", "resources", "subscribe"}, "");
    for (const std::string_view list : {"tools", "prompts", "resources"}) {
      handshake = with_text_at(handshake, {"capabilities", list, "listChanged"}, "");
    }
  }
  return handshake;
}

/// Whether the response tells the client that a task is over.
bool ends_a_task(const Message& request, const Message& response) {
  if (request.method != "tasks/get" && request.method != "tasks/cancel") {
    return request.method == "tasks/result";
  }
  const std::string status = string_at(response.body, {"status"});
  return status == "completed" || status == "failed" || status == "cancelled";
}

/// Adds a text for the model to a tool's result. Anything else stays as it is.
std::string with_notes(std::string result, const std::string& notes) {
  const bool has_content = !notes.empty() && !items_of(text_at(result, {"content"})).empty();
  return has_content ? with_text_item(result, notes) : result;
}

/// What a link leads to may be gone with the call's VM. One that cannot be read stays a link.
Task<std::string> with_links_inlined(std::string result, const AskServer& ask) {
  std::vector<std::string> items;
  std::size_t links = 0;
  std::size_t bytes = result.size();
  for (const std::string_view item : items_of(text_at(result, {"content"}))) {
    Message read;
    if (string_at(item, {"type"}) == "resource_link" && ++links <= kMaxInlinedLinks) {
      std::string params = with_text_at("{}", {"uri"}, text_at(item, {"uri"}));
      read = co_await ask("resources/read", std::move(params));
    }
    const auto contents = items_of(text_at(read.body, {"contents"}));
    if (contents.empty() || (bytes += read.body.size()) > kMaxMessageBytes) {
      items.emplace_back(item);
      continue;
    }
    for (const std::string_view each : contents) {
      items.push_back(with_text_at(R"({"type":"resource"})", {"resource"}, each));
    }
  }
  if (!items.empty()) {
    result = with_text_at(result, {"content"}, array_of(items));
  }
  co_return result;
}

class HostedServer : public Server {
 public:
  explicit HostedServer(SessionContextRef context)
      : context_(std::move(context)),
        spec_(context_->spec()),
        state_(std::make_shared<ClientState>(ClientState{context_->client()})),
        process_(spec_.is_shared() ? context_->hosting().shared_process(sharing_key(*context_))
                                   : std::make_shared<SharedTask<ServerProcess>>()) {}

  Task<Message> answer(Message request, Outbox& related) override {
    const std::string claim = claimed_revision(request);
    if (std::optional<Message> own = admit(request, claim)) {
      co_return *std::move(own);
    }
    ToolGuard guard =
        claim.empty() ? ToolGuard(*context_, *state_, string_at(handshake_, {"protocolVersion"}),
                                  text_at(handshake_, {"capabilities"}))
                      : ToolGuard(*context_, *state_, claim,
                                  text_at(request.body, {"_meta", kCapabilitiesKey}));
    co_await begin(guard);
    const ProcessRef server = co_await find_server();
    if (claim.empty() && !handshake_.empty()) {
      Message handshake = co_await server->initialize(handshake_, *state_, related);
      if (!log_level_.empty()) {
        co_await server->ask(request_of("logging/setLevel", log_level_), *state_, related);
      }
      if (handshake.kind == Message::Kind::kError) {
        co_return handshake;
      }
      if (request.method == "initialize") {
        co_await guard.check_handshake(handshake.body);
        co_return fit_for_client(std::move(handshake), request);
      }
    }
    co_return co_await serve(*server, std::move(request), guard, related);
  }

  void receive(Message message) override {
    if (message.kind != Message::Kind::kNotification) {
      if (const auto question = state_->questions.extract(message.id)) {
        message.id = question.mapped().id;
        if (const ProcessRef asker = question.mapped().asker.lock()) {
          asker->send(message);
        }
      }
    } else if (const ProcessRef server = process_->peek();
               server && !spec_.is_shared() && message.method.starts_with("notifications/") &&
               message.method != "notifications/initialized") {
      server->send(message);
    }
  }

 private:
  /// Notes what has to be replayed. Returns the response, if the server need not be asked.
  std::optional<Message> admit(Message& request, const std::string& claim) {
    const std::string& method = request.method;
    if (!claim.empty() && spec_.is_shared()) {
      throw handshake_needed("clients share this server");
    }
    if ((method == "initialize" || method == "logging/setLevel") &&
        request.body.size() > kMaxReplayedBytes) {
      throw RpcError(Code::kInvalidParams, fmt::format("the params of {} can have 64 KiB", method));
    }
    if (method == "initialize") {
      handshake_ = spec_.is_shared() ? own_initialize_params()
                                     : with_text_at(request.body, {"_meta", "progressToken"}, "");
    } else if (claim.empty() && handshake_.empty() && method != "ping") {
      throw RpcError(Code::kInvalidRequest, "the first request must be initialize");
    }
    if (!is_offered(method, spec_.isolation)) {
      throw no_such_method(method);
    }
    if (method == "tools/call") {
      if (const std::string tool = string_at(request.body, {"name"});
          spec_.tools && !spec_.tools->contains(tool)) {
        throw no_such_tool(tool);
      }
      if (spec_.isolation != Isolation::kSession) {
        request.body = with_text_at(request.body, {"task"}, "");
      }
    }
    if (!claim.empty() && spec_.isolation != Isolation::kSession) {
      request.body = with_text_at(request.body,
                                  {"_meta", kCapabilitiesKey, "extensions", kTasksExtension}, "");
    }
    const bool is_per_call = spec_.isolation == Isolation::kCall;
    if (is_per_call && method == "logging/setLevel") {
      log_level_ = request.body;
    }
    const bool is_done = (is_per_call && (method == "ping" || method == "logging/setLevel")) ||
                         (spec_.is_shared() && note_subscription(request));
    return is_done ? std::optional(result_of("", "{}")) : std::nullopt;
  }

  /// Whether the request ends a subscription that the server has to keep up for others.
  bool note_subscription(const Message& request) {
    const std::string uri = string_at(request.body, {"uri"});
    if (request.method == "resources/subscribe") {
      if (state_->subscriptions.size() == kMaxSubscriptions || uri.size() > base::kPageSize) {
        throw RpcError(
            Code::kInvalidParams,
            fmt::format("a client can subscribe to {} URIs of 4 KiB", kMaxSubscriptions));
      }
      state_->subscriptions.insert(uri);
    } else if (request.method == "resources/unsubscribe") {
      state_->subscriptions.erase(uri);
      return process_->peek() && process_->peek()->is_subscribed_to(uri);
    }
    return false;
  }

  /// Does what the spec asks for once, before the first request.
  Task<> begin(ToolGuard& guard) {
    const AsyncMutex::Lock lock = co_await begin_mutex_.lock();
    if (!has_begun_ && spec_.accept_changes) {
      co_await guard.reset_pins();
    }
    if (!has_begun_ && spec_.refresh) {
      co_await discard_setup(context_);
    }
    has_begun_ = true;
  }

  /// One that has ended is replaced, so the connection lives on.
  Task<ProcessRef> find_server() {
    if (const ProcessRef known = process_->peek(); known && known->has_ended()) {
      state_->client->show_notice("starting the server again");
      state_->forget_checks();
      process_->reset();
    }
    Task<ProcessRef> finding = spec_.isolation == Isolation::kCall
                                   ? ServerProcess::start(context_)
                                   : process_->get(context_->hosting().background,
                                                   std::bind_front(ServerProcess::start, context_));
    ProcessRef server = co_await std::move(finding);
    server->add(state_);
    co_return server;
  }

  Message fit_for_client(Message handshake, const Message& request) const {
    handshake.body = without_what_is_not_offered(std::move(handshake.body), spec_.isolation);
    // An older client would hang up on a revision that it does not know.
    const std::string_view asked = negotiated_revision(request.body);
    if (spec_.is_shared() && asked < string_at(handshake.body, {"protocolVersion"})) {
      handshake.body = with_text_at(handshake.body, {"protocolVersion"}, json_string(asked));
    }
    return handshake;
  }

  /// For requests of our own, on behalf of the client's.
  AskServer asker_for(ServerProcess& server, const Message& request, Outbox& related) const {
    // Under the modern revision, they need the client's claims too.
    std::string meta = claimed_revision(request).empty()
                           ? ""
                           : with_text_at(text_at(request.body, {"_meta"}), {"progressToken"}, "");
    return [&server, &related, state = state_, meta = std::move(meta)](std::string method,
                                                                       const std::string& params) {
      return server.ask(request_of(std::move(method), with_text_at(params, {"_meta"}, meta)),
                        *state, related);
    };
  }

  Task<Message> serve(ServerProcess& server, Message request, ToolGuard& guard, Outbox& related) {
    const AskServer ask = asker_for(server, request, related);
    const std::string& method = request.method;
    if (method == "tools/call") {
      co_return co_await call_tool(server, std::move(request), guard, ask, related);
    }
    if (method == "prompts/get") {
      std::string name = string_at(request.body, {"name"});
      co_await guard.check_use("prompts", std::move(name), ask);
    }
    if (method.starts_with("resources/") || method == "prompts/get") {
      co_await context_->sync_in(server.sandbox());
    }
    Message response = co_await server.ask(request, *state_, related);
    if (ends_a_task(request, response)) {
      // The call returned before its work was done.
      const std::string notes = co_await context_->sync_out(server.sandbox());
      response.body = with_notes(std::move(response.body), notes);
    }
    if (response.kind != Message::Kind::kResult) {
      co_return response;
    }
    if (method == "tools/list" || method == "prompts/list") {
      std::string list = method.substr(0, method.find('/'));
      response.body =
          co_await guard.check_list(std::move(list), request.body, std::move(response.body), ask);
    } else if (method == "server/discover") {
      co_await guard.check_handshake(response.body);
      response.body = without_what_is_not_offered(std::move(response.body), spec_.isolation);
    }
    co_return response;
  }

  Task<Message> call_tool(ServerProcess& server, Message request, ToolGuard& guard,
                          const AskServer& ask, Outbox& related) {
    const std::string tool = string_at(request.body, {"name"});
    base::Json details = server.sandbox().audit_details();
    details["server"] = label_of(spec_);
    details["tool"] = tool.substr(0, NAME_MAX);
    details["arguments_sha256"] = sha256(text_at(request.body, {"arguments"}));
    SandboxService& service = context_->service();
    service.record_audit(state_->client->caller, "mcp.call.start", details);
    details["outcome"] = "failed";
    const base::ScopeExit record(
        [&] { service.record_audit(state_->client->caller, "mcp.call.end", details); });

    co_await guard.check_use("tools", tool, ask);
    std::string notes = co_await context_->sync_in(server.sandbox());
    Message response = co_await server.ask(std::move(request), *state_, related);
    notes += co_await context_->sync_out(server.sandbox());

    const bool is_error =
        response.kind == Message::Kind::kError || text_at(response.body, {"isError"}) == "true";
    details["outcome"] = is_error ? "error" : "ok";
    if (spec_.isolation == Isolation::kCall) {
      response.body = co_await with_links_inlined(std::move(response.body), ask);
    }
    response.body = with_notes(std::move(response.body), notes);
    co_return response;
  }

  SessionContextRef context_;
  const Spec& spec_;
  std::shared_ptr<ClientState> state_;
  std::shared_ptr<SharedTask<ServerProcess>> process_;

  /// The params that each new server is given.
  std::string handshake_;
  std::string log_level_;
  bool has_begun_ = false;
  AsyncMutex begin_mutex_;
};

}  // namespace

std::unique_ptr<Server> make_hosted_server(SessionContextRef context) {
  return std::make_unique<HostedServer>(std::move(context));
}

}  // namespace mayfly::agent::hosting
