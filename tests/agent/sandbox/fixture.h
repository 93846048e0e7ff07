// An agent with fake VMs, and the operator's client of it.
#pragma once

#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "base/json.h"
#include "tests/agent/fake/test_client.h"
#include "tests/support/errors.h"

namespace mayfly::agent {

/// EXPECT_THAT(awaiting(task), fails_with(...)). A matcher may call it again to explain itself.
template <typename T>
std::function<void()> awaiting(Task<T> task) {
  const auto result =
      std::make_shared<std::optional<std::conditional_t<std::is_void_v<T>, int, T>>>();
  if constexpr (std::is_void_v<T>) {
    return [started = StartedTask(std::move(task))] { started.get(); };
  } else {
    return
        [result, started = StartedTask(store_result(std::move(task), *result))] { started.get(); };
  }
}

class SandboxFixture : public testing::Test {
 protected:
  /// A sandbox whose file "note" holds this.
  std::string create_with(const std::string& note, NewSandbox wanted = {}) {
    std::string id = await(client.create(std::move(wanted)));
    await(client.write(id, "note", note));
    return id;
  }

  std::string note_of(const std::string& id) { return await(client.read(id, "note")); }
  SandboxStatus status_of(const std::string& id) { return await(client.status(id)); }
  std::string error_of(const std::string& id) { return await(client.describe(id)).error; }
  bool is_listed(const std::string& id) { return std::ranges::count(await(client.list()), id) > 0; }

  HostStats stats() {
    settle();
    return await(client.stats());
  }

  std::size_t layer_count() {
    settle();
    return std::distance(std::filesystem::directory_iterator(host.config.state_dir / kLayersFolder),
                         {});
  }

  void crash_vm(const std::string& id) {
    host.spawner.vmm_of(id)->crash();
    settle();
  }

  void restart() {
    host.stop();
    host.start();
  }

  /// The tenant's audit records, oldest first.
  std::vector<base::Value> audit_records(const TestClient& reader, audit::Query query) {
    RequestContext context = await(reader.authenticate());
    std::vector<base::Value> records;
    await(host.service().audit(context).search(std::move(query), [&](const auto& batch) {
      for (const std::string& text : batch) {
        records.push_back(base::Value::parse_json(text, "an audit record"));
      }
      return sleep_for({});
    }));
    return records;
  }

  /// The audit log's "sandbox.*" actions on it, each with its reason if it has one.
  std::vector<std::string> history_of(const std::string& id) {
    std::vector<std::string> history;
    for (const base::Value& record :
         audit_records(client, {.tenant = kOperatorTenant, .sandbox = id})) {
      const std::string action = record["action"].string();
      const auto reason = record.find("reason");
      if (action.starts_with("sandbox.")) {
        history.push_back(action.substr(action.find('.') + 1) +
                          (reason ? ": " + reason->string() : ""));
      }
    }
    return history;
  }

  TestAgent host;
  TestClient client{host};
};

}  // namespace mayfly::agent
