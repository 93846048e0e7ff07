// A TestAgent whose guests run a small MCP server, and clients that connect to it.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "agent/hosting/hosting.h"
#include "agent/hosting/rpc.h"
#include "agent/hosting/session.h"
#include "tests/agent/fake/test_client.h"

namespace mayfly::agent::hosting {

/// The program of every guest. The command "server" offers these tools:
///
/// - count: returns how many times this process has been asked to count.
/// - write and read: keep the argument "text" in a file.
/// - crash: exits with 3.
/// - hang: never answers.
///
/// The command "install" stands for a set-up, and the scripts that copy data carry that one file.
struct FakeServer {
  static constexpr const char* kDataFile = "/workspace/data";

  Task<int> run(FakeProcess& process) {
    if (process.command == "exec 'server'") {
      co_return co_await serve(process);
    }
    if (process.command == "install") {
      ++installs;
    } else if (process.command.contains("tar -cf")) {
      co_await process.print(process.files[kDataFile]);
    } else if (process.command.contains("tar -xpf")) {
      while (process.has_input) {
        const std::string part = co_await process.read();
        process.files[kDataFile] += part;
      }
    } else if (!process.command.starts_with("set -e")) {
      co_return co_await fake_shell(process);
    }
    co_return 0;
  }

  Task<int> serve(FakeProcess& process) {
    int count = 0;
    while (true) {
      const std::optional<std::string> line = co_await process.read_line();
      if (!line) {
        co_return 0;
      }
      const Message request = parse_message(*line);
      const std::string tool = string_at(request.body, {"name"});
      if (tool == "crash") {
        const std::string last_words = "out of ideas\n";
        co_await process.print_error(last_words);
        co_return 3;
      }
      if (request.kind == Message::Kind::kRequest && tool != "hang") {
        const Message response =
            result_of(request.id, answer(request, process.files, count).dump());
        co_await process.print(response.text() + "\n");
      }
    }
  }

  base::Json answer(const Message& request, FakeFiles& files, int& count) const {
    if (request.method == "initialize") {
      return {{"protocolVersion", kHandshakeRevisions.front()},
              {"capabilities", {{"tools", base::Json::object()}}},
              {"instructions", instructions}};
    }
    if (request.method == "tools/list") {
      base::Json list = base::Json::array();
      for (const auto& [name, description] : tools) {
        list.push_back({{"name", name}, {"description", description}});
      }
      return {{"tools", list}};
    }
    const std::string tool = string_at(request.body, {"name"});
    if (tool == "write") {
      files[kDataFile] = string_at(request.body, {"arguments", "text"});
    }
    const std::string text = tool == "count" ? std::to_string(++count) : files[kDataFile];
    return {{"content", base::Json::array({{{"type", "text"}, {"text", text}}})}};
  }

  std::string instructions = "Be kind.";
  Strings tools = {{"count", "Counts."}, {"write", ""}, {"read", ""}, {"crash", ""}, {"hang", ""}};
  int installs = 0;
};

/// It leaves when it is destroyed, which must be before its agent ends.
class McpClient {
 public:
  explicit McpClient(const SessionContextRef& context)
      : session(std::make_shared<Session>(context, make_hosted_server(context))),
        handshake(ask("initialize", own_initialize_params())) {}

  Message ask(const std::string& method, const std::string& params = "{}") const {
    Outbox related;
    return await(session->answer({Message::Kind::kRequest, "1", method, params}, related)).value();
  }

  /// The text of the result, or the message of the error.
  std::string call(const std::string& tool, const std::string& text = "") const {
    const base::Json params = {{"name", tool}, {"arguments", {{"text", text}}}};
    const Message response = ask("tools/call", params.dump());
    return response.kind == Message::Kind::kError
               ? string_at(response.body, {"message"})
               : string_at(items_of(text_at(response.body, {"content"})).at(0), {"text"});
  }

  /// What its user has been shown since the last call.
  std::string notices() const {
    std::string text;
    for (Outbox& outbox = session->client().outbox; !outbox.is_empty();) {
      text += outbox.pop().text + "\n";
    }
    return text;
  }

  std::shared_ptr<Session> session;
  Message handshake;
};

class HostedFixture : public testing::Test {
 protected:
  HostedFixture() { host.spawner.behaviour.program = std::bind_front(&FakeServer::run, &server); }

  static Caller tenant(const std::string& name) {
    return {name, "key-" + name, {Scope::kRun, Scope::kSandboxes, Scope::kEgress}};
  }

  /// `fields` are added to a spec that runs the fake server.
  Spec spec_with(const std::string& fields) const {
    base::Json json = base::Json::parse(fields);
    json["command"] = base::Json::array({"server"});
    return read_spec(base::Value::parse_json(json.dump(), "a spec"), host.config.limits);
  }

  /// As if the agent's config had it.
  Spec named_spec_with(const std::string& fields) const {
    Spec spec = spec_with(fields);
    spec.name = "notes";
    return spec;
  }

  McpClient connect(const Spec& spec, const Caller& caller = tenant("ann")) {
    return McpClient(std::make_shared<SessionContext>(
        host.agent().hosting(), spec, std::make_shared<Client>(caller, "http://agent", true)));
  }

  McpClient connect(const std::string& fields = "{}", const Caller& caller = tenant("ann")) {
    return connect(spec_with(fields), caller);
  }

  /// Of all tenants, oldest first, once what was under way has settled.
  std::vector<std::string> sandboxes() {
    advance(std::chrono::seconds(10));
    return await(admin.list(kEveryTenant));
  }

  /// How each snapshot's purpose starts, in order of name.
  std::multiset<std::string> snapshot_kinds() {
    RequestContext request{.caller = the_operator()};
    std::multiset<std::string> kinds;
    for (const Snapshot* each : host.service().local(request).snapshots().list(kEveryTenant)) {
      kinds.insert(each->purpose.substr(0, each->purpose.find(" [")));
    }
    return kinds;
  }

  FakeServer server;
  TestAgent host;
  TestClient admin{host};
};

}  // namespace mayfly::agent::hosting
