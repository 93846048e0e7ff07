#include "api/mcp/built_in_server.h"

#include "tests/agent/hosting/hosted_fixture.h"

namespace mayfly::api::mcp {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

class BuiltInTools : public HostedFixture {
 protected:
  void open(Isolation isolation, const agent::Caller& caller = tenant("ann")) {
    const auto client = std::make_shared<Client>(caller, "http://agent", true);
    client->secret = "one";
    const Spec spec{.isolation = isolation, .template_name = "base"};
    const auto context = std::make_shared<SessionContext>(host.agent().hosting(), spec, client);
    session = std::make_unique<Session>(context, make_built_in_server(context, links));
  }

  /// The first text of the result, or the message of the error.
  std::string call(const std::string& tool, const base::Json& arguments) const {
    const base::Json params = {{"name", tool}, {"arguments", arguments}};
    Outbox related;
    const Message request{Message::Kind::kRequest, "1", "tools/call", params.dump()};
    const Message response = agent::await(session->answer(request, related)).value();
    return response.kind == Message::Kind::kError
               ? string_at(response.body, {"message"})
               : string_at(items_of(text_at(response.body, {"content"})).at(0), {"text"});
  }

  FileLinks links{host.config.state_dir, ""};
  std::unique_ptr<Session> session;
};

TEST_F(BuiltInTools, NeedOnlyTheScopeToRunAndKeepNothingWhenEachCallHasItsOwnVm) {
  open(Isolation::kCall, {"ann", "key", {agent::Scope::kRun}});
  EXPECT_EQ(call("run_shell", {{"command", "echo hello"}}), "hello\n");
  EXPECT_EQ(call("run_code", {{"code", "cat /a"}, {"files", {{"/a", "text"}}}}), "text");
  EXPECT_THAT(call("run_code", {{"code", "cat /a"}}), testing::Not(HasSubstr("text")));
  EXPECT_EQ(call("read_file", {{"path", "/a"}}), "there is no tool \"read_file\"");
  EXPECT_THAT(sandboxes(), testing::IsEmpty());
}

TEST_F(BuiltInTools, ShareFilesWithinASession) {
  open(Isolation::kSession);
  EXPECT_EQ(call("write_file", {{"path", "/d/a"}, {"content", "dGV4dA=="}, {"encoding", "base64"}}),
            "Wrote 4 bytes to /d/a\n");
  EXPECT_EQ(call("run_shell", {{"command", "cat /d/a"}}), "text");
  EXPECT_EQ(call("run_code", {{"code", "cat /d/a"}}), "text");
  EXPECT_EQ(call("read_file", {{"path", "/d/a"}, {"offset", 1}, {"length", 2}}), "ex");
  EXPECT_EQ(call("list_files", {{"path", "/d"}}), "a (4 bytes)\n");
}

TEST_F(BuiltInTools, RefuseBadArgumentsBeforeTheyMakeASandbox) {
  open(Isolation::kSession);
  EXPECT_THAT(call("read_file", {{"path", ""}}), HasSubstr("must be a path"));
  EXPECT_THAT(call("read_file", {{"path", "a"}, {"length", 0}}), HasSubstr("length"));
  EXPECT_THAT(call("run_shell", {{"code", "echo"}}), HasSubstr("code"));
  EXPECT_THAT(sandboxes(), testing::IsEmpty());
}

TEST_F(BuiltInTools, FindTheirFilesAndInterpreterAfterTheAgentHasRestarted) {
  open(Isolation::kSession);
  call("run_code", {{"code", "write /a kept"}});
  session.reset();
  agent::settle();
  host.stop();
  host.start();
  open(Isolation::kSession);
  EXPECT_THAT(call("run_code", {{"code", "cat /a"}}), StartsWith("kept"));
  EXPECT_THAT(sandboxes(), testing::SizeIs(1));
}

}  // namespace
}  // namespace mayfly::api::mcp
