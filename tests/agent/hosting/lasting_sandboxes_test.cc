#include "agent/sandbox/short_ids.h"
#include "tests/agent/hosting/hosted_fixture.h"

namespace mayfly::agent::hosting {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

using LastingSandbox = HostedFixture;

std::string spec_with_secret(const std::string& value, const std::string& data_from = "") {
  base::Json spec = base::Json::parse(R"({"secrets": [{"name": "K", "hosts": ["a.example"]}]})");
  spec["secrets"][0]["value"] = value;
  spec["data_from"] = data_from;
  return spec.dump();
}

/// Answers file jobs as `mayfly mcp` does, and notes their names.
Task<> do_file_jobs(std::shared_ptr<Client> client, std::vector<std::string>& jobs) {
  while (!client->outbox.is_closed()) {
    co_await client->outbox.until_filled();
    while (!client->outbox.is_empty()) {
      if (const Outbox::Item item = client->outbox.pop(); item.type == Frame::kFileJob) {
        jobs.push_back(string_at(item.text, {"job"}));
        client->end_file_job(base::Value::parse_json(item.text, "a job"));
      }
    }
  }
}

TEST_F(LastingSandbox, HasOneClientCopyItsSharedFoldersUntilThatOneLeaves) {
  const Spec spec = spec_with(R"({"shares": [{"path": "/data", "writable": true}]})");
  const auto connect_with_files = [&](std::vector<std::string>& jobs) {
    const auto client = std::make_shared<Client>(tenant("ann"), "http://agent", true);
    host.start_request(do_file_jobs(client, jobs));
    return McpClient(std::make_shared<SessionContext>(host.agent().hosting(), spec, client));
  };
  std::vector<std::string> first_jobs;
  std::vector<std::string> second_jobs;
  std::optional<McpClient> first = connect_with_files(first_jobs);
  const McpClient second = connect_with_files(second_jobs);
  first_jobs.clear();
  second.call("count");
  EXPECT_THAT(first_jobs, ElementsAre(kSyncIn, kSyncOut));
  EXPECT_THAT(second_jobs, testing::IsEmpty());
  first.reset();
  second.call("count");
  EXPECT_THAT(second_jobs, ElementsAre(kForget, kSyncIn, kSyncOut));
}

TEST_F(LastingSandbox, GivesItsClientsTheSameFilesButAProcessEach) {
  const McpClient first = connect();
  const McpClient second = connect();
  first.call("write", "note");
  EXPECT_EQ(second.call("read"), "note");
  EXPECT_EQ(first.call("count"), "1");
  EXPECT_EQ(second.call("count"), "1");
  EXPECT_THAT(sandboxes(), SizeIs(1));
}

TEST_F(LastingSandbox, IsPausedWhenItsLastClientLeavesAndNeverExpires) {
  std::optional<McpClient> first = connect();
  std::optional<McpClient> second = connect();
  first->call("write", "note");
  first.reset();
  advance(20min);
  const std::string id = sandboxes().at(0);
  EXPECT_EQ(await(admin.status(id)), SandboxStatus::kRunning);
  second.reset();
  advance(10s);
  EXPECT_EQ(await(admin.status(id)), SandboxStatus::kPaused);
  advance(49h);
  host.stop();
  host.start();
  EXPECT_EQ(connect().call("read"), "note");
  EXPECT_THAT(sandboxes(), ElementsAre(id));
}

TEST_F(LastingSandbox, IsPausedAgainAfterAUserHasResumedIt) {
  connect();
  const std::string id = sandboxes().at(0);
  await(admin.resume(id));
  advance(4min);
  EXPECT_EQ(await(admin.status(id)), SandboxStatus::kRunning);
  advance(3min);
  EXPECT_EQ(await(admin.status(id)), SandboxStatus::kPaused);
}

TEST_F(LastingSandbox, IsSharedOnlyWithTheSameTenantVariablesAndPolicy) {
  const std::string spec = R"({"env": {"A": "1"}})";
  connect(spec).call("write", "note");
  EXPECT_EQ(connect(spec, tenant("bob")).call("read"), "");
  for (const char* other : {"{}", R"({"env": {"A": "2"}})",
                            R"({"env": {"A": "1"}, "egress": {"allow": ["a.example"]}})"}) {
    EXPECT_EQ(connect(other).call("read"), "") << other;
  }
  EXPECT_EQ(connect(R"({"env": {"A": "1"}, "tools": ["read"]})").call("read"), "note");
}

TEST_F(LastingSandbox, IsNotConfusedWithAForkOfIt) {
  connect().call("write", "note");
  const std::string fork = await(admin.fork(sandboxes().at(0))).at(0);
  await(admin.write(fork, FakeServer::kDataFile, "the fork's"));
  EXPECT_EQ(connect().call("read"), "note");
}

TEST_F(LastingSandbox, SaysWhereTheDataIsAfterASecretChangesAndCopiesItOnlyOnce) {
  connect(spec_with_secret("the first value")).call("write", "note");
  const std::string old = short_id(sandboxes().at(0));
  {
    const McpClient rotated = connect(spec_with_secret("the second value"));
    EXPECT_THAT(rotated.notices(), HasSubstr("add --data-from " + old));
    EXPECT_EQ(rotated.call("read"), "");
  }
  // Of two sandboxes with the same settings the newer counts, so their times must differ.
  advance(1min);
  const std::string carrying_over = spec_with_secret("the second value", old);
  EXPECT_EQ(connect(carrying_over).call("read"), "note");
  connect(carrying_over).call("write", "newer");
  EXPECT_EQ(connect(carrying_over).call("read"), "newer");
  EXPECT_EQ(connect(spec_with_secret("the first value")).call("read"), "note");
}

TEST_F(LastingSandbox, GivesNoDataToAnotherTenant) {
  connect().call("write", "note");
  const base::Json spec = {{"data_from", sandboxes().at(0)}};
  EXPECT_THAT(connect(spec.dump(), tenant("bob")).handshake.body,
              HasSubstr("fits 0 lasting sandboxes"));
}

TEST_F(LastingSandbox, IsReplacedOnRefreshByOneWithItsDataAndItsClients) {
  const McpClient staying = connect(R"({"setup": "install"})");
  staying.call("write", "note");
  const std::string old = sandboxes().at(0);
  const McpClient refreshed = connect(R"({"setup": "install", "refresh": true})");
  EXPECT_EQ(refreshed.call("read"), "note");
  EXPECT_THAT(refreshed.notices(), testing::Not(HasSubstr("--data-from")));
  EXPECT_EQ(server.installs, 2);
  EXPECT_THAT(sandboxes(), ElementsAre(testing::Ne(old)));
  EXPECT_EQ(staying.call("read"), "note");
}

TEST_F(LastingSandbox, GoesBackToTheSaveAfterACallIfItsVmCrashes) {
  const McpClient client = connect();
  client.call("write", "saved");
  const std::string id = sandboxes().at(0);
  client.call("write", "too recent");
  host.spawner.vmm_of(id)->crash();
  settle();
  EXPECT_EQ(client.call("read"), "saved");
  EXPECT_THAT(client.notices(), HasSubstr("is back at its last save"));
}

TEST_F(LastingSandbox, KeepsItsDataWhenTheServerCrashes) {
  const McpClient client = connect();
  client.call("write", "note");
  EXPECT_THAT(client.call("crash"), HasSubstr("exited with 3"));
  EXPECT_EQ(client.call("read"), "note");
}

}  // namespace
}  // namespace mayfly::agent::hosting
