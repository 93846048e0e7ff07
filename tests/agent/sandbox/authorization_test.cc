// What SandboxService lets each caller do, whichever front door they came through.

#include "tests/agent/sandbox/fixture.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using testing::ElementsAre;
using testing::IsEmpty;
using tests::fails_with;

class Authorization : public SandboxFixture {
 protected:
  void allow_alice(const Allowance& allowance) {
    host.config.allowances["alice"] = allowance;
    restart();
  }

  const TestClient alice = TestClient::of_tenant(host, "alice");
  const TestClient bob = TestClient::of_tenant(host, "bob");
};

TEST_F(Authorization, AKeyWorksAcrossRestartsUntilItIsRevoked) {
  const auto is_unknown = fails_with(ErrorKind::kUnauthorized, "");
  const TestClient stranger(host, "no key");
  EXPECT_THAT(awaiting(stranger.list()), is_unknown);
  restart();
  const Caller caller = await(alice.authenticate()).caller;
  EXPECT_EQ(caller.tenant, "alice");

  RequestContext context = await(client.authenticate());
  await(await(host.service().keys(context)).revoke(caller.key_id));
  EXPECT_THAT(awaiting(alice.list()), is_unknown);
  EXPECT_THAT(await(bob.list()), IsEmpty());
}

TEST_F(Authorization, ARequestWithNoKeyGetsNothing) {
  RequestContext context;
  await(host.service().authenticate(context, std::nullopt));
  const auto is_forbidden = fails_with(ErrorKind::kForbidden, "");
  EXPECT_THAT(awaiting(host.service().create(context, {})), is_forbidden);
  EXPECT_THAT([&] { host.service().calls(context); }, is_forbidden);
}

TEST_F(Authorization, EachPartOfTheServiceNeedsItsScope) {
  const std::string id = await(alice.create());
  const TestClient runner = TestClient::of_tenant(host, "alice", {Scope::kRun});
  const auto lacks = [](const char* scope) { return fails_with(ErrorKind::kForbidden, scope); };
  EXPECT_EQ(await(runner.run({.code = "echo ran"})).out, "ran\n");
  EXPECT_THAT(awaiting(runner.create()), lacks("sandboxes"));
  EXPECT_THAT(awaiting(runner.open(id)), lacks("sandboxes"));
  EXPECT_THAT(awaiting(runner.describe(id)), lacks("sandboxes"));
  EXPECT_THAT(awaiting(runner.remove(id)), lacks("sandboxes"));
  EXPECT_THAT(awaiting(runner.list()), lacks("sandboxes"));

  SandboxService& service = host.service();
  RequestContext context = await(runner.authenticate());
  EXPECT_THAT(awaiting(service.snapshots(context)), lacks("sandboxes"));
  EXPECT_THAT(awaiting(service.builds(context)), lacks("sandboxes"));
  EXPECT_THAT(awaiting(service.keys(context)), lacks("admin"));
  EXPECT_THAT([&] { service.audit(context); }, lacks("admin"));

  const TestClient keeper = TestClient::of_tenant(host, "alice", {Scope::kSandboxes});
  EXPECT_THAT(awaiting(keeper.run({.code = "echo ran"})), lacks("run"));
  const SandboxHandle sandbox = await(keeper.open(id));
  EXPECT_THAT(awaiting(sandbox.set_policy({})), lacks("egress"));
}

TEST_F(Authorization, ATenantsAdminIsNotTheOperator) {
  const TestClient admin = TestClient::of_tenant(host, "alice", {Scope::kAdmin, Scope::kSandboxes});
  const auto is_forbidden = fails_with(ErrorKind::kForbidden, "");
  EXPECT_THAT(awaiting(admin.stats()), is_forbidden);
  EXPECT_THAT(awaiting(admin.list("bob")), is_forbidden);
  EXPECT_THAT(awaiting(admin.list(kEveryTenant)), is_forbidden);
  EXPECT_THAT(awaiting(admin.create({.memory_bytes = 2 * kFakeMemoryBytes})), is_forbidden);
  EXPECT_THAT([&] { audit_records(admin, {.tenant = "bob"}); }, is_forbidden);

  RequestContext context = await(admin.authenticate());
  EXPECT_THAT([&] { await(host.service().fleet(context, std::nullopt)); }, is_forbidden);
  const KeysHandle keys = await(host.service().keys(context));
  EXPECT_THAT(awaiting(keys.create("bob", {Scope::kSandboxes})), is_forbidden);
  EXPECT_THAT(awaiting(keys.create("alice", {Scope::kEgress})), is_forbidden);
  EXPECT_THAT(keys.list(), testing::Each(testing::Field(&Key::tenant, "alice")));
}

TEST_F(Authorization, AnotherTenantsSandboxesAndSnapshotsDoNotExist) {
  const std::string id = await(alice.create());
  const std::string snapshot = await(alice.snapshot(id));
  const auto no_sandbox = fails_with(ErrorKind::kNotFound, "there is no sandbox");
  EXPECT_THAT(awaiting(bob.open(id)), no_sandbox);
  EXPECT_THAT(awaiting(bob.resume(id)), no_sandbox);
  EXPECT_THAT(awaiting(bob.describe(id)), no_sandbox);
  EXPECT_THAT(awaiting(bob.remove(id)), no_sandbox);
  EXPECT_THAT(await(bob.list()), IsEmpty());

  const auto no_snapshot = fails_with(ErrorKind::kNotFound, "there is no snapshot");
  EXPECT_THAT(awaiting(bob.create({.from_snapshot = snapshot})), no_snapshot);
  EXPECT_THAT(awaiting(bob.run({.from_snapshot = snapshot})), no_snapshot);
  EXPECT_THAT(awaiting(bob.remove_snapshot(snapshot)), no_snapshot);
  RequestContext context = await(bob.authenticate());
  EXPECT_THAT(await(host.service().snapshots(context)).list(), IsEmpty());
  EXPECT_THAT(await(alice.list()), ElementsAre(id));
}

TEST_F(Authorization, AnotherTenantsTemplateDoesNotExist) {
  RequestContext context = await(alice.authenticate());
  const BuildsHandle builds = await(host.service().builds(context));
  const SandboxHandle build = await(builds.start({}, "base"));
  await(alice.write(build.id(), "note", "built"));
  await(builds.finish(build, "hers"));

  EXPECT_EQ(await(alice.run({.template_name = "hers", .code = "cat note"})).out, "built");
  const auto no_template = fails_with(ErrorKind::kNotFound, "there is no template");
  EXPECT_THAT(awaiting(bob.run({.template_name = "hers"})), no_template);
  EXPECT_THAT(awaiting(bob.create({.template_name = "hers"})), no_template);
}

TEST_F(Authorization, PromotingAChildDeletesOnlyItsOwnTenantsSiblings) {
  const std::string parent = await(alice.create());
  const auto children = await(alice.fork(parent, {.count = 2, .as_tree = true}));
  const std::string tree = await(alice.open(children.at(0))).tree_id();
  const std::string lookalike = await(bob.create({.metadata = {{kTreeLabel, tree}}}));

  const SandboxHandle winner = await(alice.open(children.at(0)));
  const RequestContext context = await(alice.authenticate());
  EXPECT_THAT(await(host.service().remove_siblings(winner, context)).deleted,
              ElementsAre(children.at(1)));
  EXPECT_THAT(await(bob.list()), ElementsAre(lookalike));
}

TEST_F(Authorization, TheOperatorActsForATenantAndTheTenantCanSeeThat) {
  const std::string id = await(alice.create());
  EXPECT_THAT(await(client.list()), IsEmpty());
  EXPECT_THAT(await(client.list(kEveryTenant)), ElementsAre(id));
  const std::string child = await(client.fork(id)).at(0);
  EXPECT_THAT(await(alice.list()), testing::UnorderedElementsAre(id, child));

  std::vector<std::string> by_operator;
  const TestClient admin = TestClient::of_tenant(host, "alice", {Scope::kAdmin});
  for (const base::Value& record : audit_records(admin, {.tenant = "alice", .sandbox = id})) {
    if (record["key_id"].string() == kOperatorKeyId) {
      by_operator.push_back(record["action"].string());
    }
  }
  EXPECT_THAT(by_operator, ElementsAre("operator.access", "sandbox.fork"));
}

TEST_F(Authorization, AHiddenSandboxIsOutOfItsOwnTenantsReach) {
  const std::string id = await(client.create({.hidden = true}));
  const std::string snapshot = await(client.snapshot(id));
  const TestClient tenant = TestClient::of_tenant(host, kOperatorTenant);
  EXPECT_THAT(await(tenant.list()), IsEmpty());
  EXPECT_THAT(awaiting(tenant.open(id)), fails_with(ErrorKind::kNotFound, "no sandbox"));
  EXPECT_THAT(awaiting(tenant.run({.from_snapshot = snapshot})),
              fails_with(ErrorKind::kNotFound, "no snapshot"));
}

TEST_F(Authorization, OnlyRunningSandboxesCountAgainstTheirTenantsNumber) {
  allow_alice({.sandboxes = 1});
  const std::string first = await(alice.create());
  const auto is_over = fails_with(ErrorKind::kOverLimit, "no more than 1 running");
  EXPECT_THAT(awaiting(alice.create()), is_over);
  EXPECT_THAT(awaiting(alice.fork(first)), is_over);
  EXPECT_THAT(awaiting(client.fork(first)), is_over);
  await(bob.fork(await(bob.create())));

  await(alice.pause(first));
  const std::string second = await(alice.create());
  EXPECT_THAT(awaiting(alice.resume(first)), is_over);
  crash_vm(second);
  await(alice.resume(first));
}

TEST_F(Authorization, CallsAndSandboxesShareTheirTenantsMemory) {
  allow_alice({.memory_bytes = kFakeMemoryBytes});
  const std::string id = await(alice.create());
  EXPECT_THAT(awaiting(alice.run({.code = "echo ran"})),
              fails_with(ErrorKind::kOverLimit, "memory"));
  EXPECT_EQ(await(bob.run({.code = "echo ran"})).out, "ran\n");
  await(alice.remove(id));
  EXPECT_EQ(await(alice.run({.code = "echo ran"})).out, "ran\n");
}

TEST_F(Authorization, ATenantThatHasStoredItsShareCanSaveNoMoreUntilItDeletes) {
  allow_alice({.stored_bytes = base::kMiB});
  const std::string large = await(alice.create());
  const std::string id = await(alice.create());
  await(alice.write(large, "note", std::string(base::kMiB, 'x')));
  await(alice.pause(large));
  EXPECT_THAT(awaiting(alice.pause(id)), fails_with(ErrorKind::kOverLimit, "has stored"));
  EXPECT_THAT(awaiting(alice.snapshot(id)), fails_with(ErrorKind::kOverLimit, "has stored"));
  await(bob.pause(await(bob.create())));
  await(alice.remove(large));
  await(alice.pause(id));
}

TEST_F(Authorization, ATenantsRateOfRequestsIsItsOwn) {
  allow_alice({.requests_per_second = 2});
  await(alice.list());
  await(alice.list());
  EXPECT_THAT(awaiting(alice.list()), fails_with(ErrorKind::kOverLimit, "Slow down"));
  await(bob.list());
  advance(500ms);
  await(alice.list());
}

}  // namespace
}  // namespace mayfly::agent
