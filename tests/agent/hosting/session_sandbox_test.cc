#include "tests/agent/hosting/hosted_fixture.h"

namespace mayfly::agent::hosting {
namespace {

class SessionSandbox : public HostedFixture {
 protected:
  SessionContextRef open(const std::string& secret, const Caller& caller = tenant("ann")) {
    const auto client = std::make_shared<Client>(caller, "http://agent", true);
    client->secret = secret;
    const Spec spec{.isolation = Isolation::kSession, .template_name = "base"};
    return std::make_shared<SessionContext>(host.agent().hosting(), spec, client);
  }

  /// The lease ends at once, as when a connection breaks.
  std::string visit(const SessionContextRef& context) {
    const std::string id = await(context->lease_session_sandbox())->id();
    settle();
    return id;
  }
};

TEST_F(SessionSandbox, IsPausedWhenItsClientIsCutOffAndFoundAgainAfterARestart) {
  const std::string id = visit(open("one"));
  EXPECT_EQ(await(admin.status(id)), SandboxStatus::kPaused);
  host.stop();
  host.start();
  EXPECT_EQ(visit(open("one")), id);
  EXPECT_NE(visit(open("two")), id);
  EXPECT_NE(visit(open("one", tenant("bob"))), id);
}

TEST_F(SessionSandbox, IsDeletedWhenItsClientEndsTheSession) {
  const SessionContextRef context = open("one");
  context->client()->is_done = true;
  visit(context);
  EXPECT_THAT(sandboxes(), testing::IsEmpty());
}

TEST_F(SessionSandbox, RunsOnWhenAConnectionThatHasBeenReplacedEnds) {
  SandboxLease old = await(open("one")->lease_session_sandbox());
  const SandboxLease current = await(open("one")->lease_session_sandbox());
  EXPECT_EQ(current->id(), old->id());
  old.reset();
  settle();
  EXPECT_EQ(current->status(), SandboxStatus::kRunning);
}

}  // namespace
}  // namespace mayfly::agent::hosting
