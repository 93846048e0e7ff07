#include "tests/agent/fake/test_client.h"

#include "agent/guest/buffered_input.h"

namespace mayfly::agent {
namespace {

Output collect_into(CommandResult& result) {
  return at_once([&result](const Event& event) {
    if (const auto* out = std::get_if<protocol::guest::Stdout>(&event)) {
      result.out += out->bytes;
    } else if (const auto* err = std::get_if<protocol::guest::Stderr>(&event)) {
      result.err += err->bytes;
    } else if (const auto* outcome = std::get_if<Outcome>(&event)) {
      result.outcome = *outcome;
    }
  });
}

Task<std::string> take_chunk(std::string& content) {
  std::string chunk = content.substr(0, protocol::kChunkSize);
  content.erase(0, chunk.size());
  co_return chunk;
}

Task<> append_chunk(std::string& content, std::string chunk) {
  content += chunk;
  co_return;
}

}  // namespace

TestClient TestClient::of_tenant(TestAgent& host, std::string tenant, std::set<Scope> scopes) {
  RequestContext context = await(TestClient(host).authenticate());
  const KeysHandle keys = await(host.service().keys(context));
  return TestClient(host, await(keys.create(std::move(tenant), std::move(scopes))).secret);
}

Task<RequestContext> TestClient::authenticate() const {
  RequestContext context;
  co_await host_.service().authenticate(context, key_);
  co_return context;
}

Task<SandboxHandle> TestClient::open(std::string id, Intent intent) const {
  RequestContext context = co_await authenticate();
  co_return co_await host_.service().open(context, id, intent);
}

Task<std::string> TestClient::create(NewSandbox wanted) const {
  if (wanted.template_name.empty()) {
    wanted.template_name = "base";
  }
  RequestContext context = co_await authenticate();
  const SandboxHandle sandbox = co_await host_.service().create(context, std::move(wanted));
  co_return sandbox.id();
}

Task<SandboxInfo> TestClient::describe(std::string id) const {
  RequestContext context = co_await authenticate();
  co_return co_await host_.service().describe(context, id);
}

Task<SandboxStatus> TestClient::status(std::string id) const {
  const SandboxInfo info = co_await describe(id);
  co_return info.status;
}

Task<std::vector<std::string>> TestClient::list(std::optional<std::string> tenant) const {
  RequestContext context = co_await authenticate();
  const std::vector<SandboxInfo> found = co_await host_.service().list(context, tenant);
  std::vector<std::string> ids;
  for (const SandboxInfo& each : found) {
    ids.push_back(each.record->id);
  }
  co_return ids;
}

Task<> TestClient::pause(std::string id) const {
  const SandboxHandle sandbox = co_await open(id);
  co_await sandbox.pause();
}

Task<std::optional<std::string>> TestClient::resume(std::string id) const {
  const SandboxHandle sandbox = co_await open(id, Intent::kResume);
  co_return co_await sandbox.resume();
}

Task<> TestClient::remove(std::string id) const {
  RequestContext context = co_await authenticate();
  const std::string reason = "a client asked for that";
  co_await host_.service().remove(context, id, reason);
}

Task<std::vector<std::string>> TestClient::fork(std::string id, Forks wanted) const {
  const SandboxHandle parent = co_await open(id);
  const std::vector<SandboxHandle> children = co_await parent.fork(std::move(wanted));
  std::vector<std::string> ids;
  for (const SandboxHandle& child : children) {
    ids.push_back(child.id());
  }
  co_return ids;
}

Task<std::string> TestClient::snapshot(std::string id) const {
  const SandboxHandle sandbox = co_await open(id);
  const std::string no_purpose;
  const Snapshot taken = co_await sandbox.snapshot(no_purpose);
  co_return taken.id;
}

Task<> TestClient::remove_snapshot(std::string id) const {
  RequestContext context = co_await authenticate();
  const SnapshotsHandle snapshots = co_await host_.service().snapshots(context);
  co_await snapshots.remove(id);
}

Task<> TestClient::write(std::string id, std::string path, std::string content) const {
  const SandboxHandle sandbox = co_await open(id);
  const protocol::guest::Put put{.path = path};
  const Source source = [&] { return take_chunk(content); };
  co_await sandbox.write_file(put, content.size(), source);
}

Task<std::string> TestClient::read(std::string id, std::string path) const {
  const SandboxHandle sandbox = co_await open(id);
  std::string content;
  const Sink sink = [&](std::string chunk) { return append_chunk(content, std::move(chunk)); };
  co_await sandbox.read_file(path, sink);
  co_return content;
}

Task<CommandResult> TestClient::exec(std::string id, std::string command, std::string input) const {
  const SandboxHandle sandbox = co_await open(id);
  const protocol::guest::Exec request{.command = command};
  BufferedInput buffered(input);
  CommandResult result;
  co_await sandbox.exec(request, buffered, collect_into(result));
  co_return result;
}

Task<CommandResult> TestClient::run(Call call) const {
  if (call.template_name.empty()) {
    call.template_name = "base";
  }
  if (call.run.timeout.count() == 0) {
    call.run.timeout = host_.config.limits.timeout;
  }
  RequestContext context = co_await authenticate();
  const CallsHandle calls = host_.service().calls(context);
  BufferedInput no_input;
  CommandResult result;
  co_await calls.run(std::move(call), no_input, collect_into(result));
  co_return result;
}

Task<HostStats> TestClient::stats() const {
  RequestContext context = co_await authenticate();
  const HostHandle host = host_.service().host(context);
  co_return co_await host.stats();
}

}  // namespace mayfly::agent
