#include "agent/hosting/spec.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "agent/hosting/setup.h"

namespace mayfly::agent::hosting {
namespace {

Spec hosted_spec(const std::string& changes = "{}") {
  base::Json json = base::Json::parse(R"({
    "command": ["npx", "-y", "server"], "env": {"A": "1"},
    "egress": {"allow": ["a.example", "b.example:8080"]},
    "secrets": [{"name": "K", "value": "one", "hosts": ["a.example"]}],
    "shares": [{"path": "/data", "writable": true}]})");
  json.update(base::Json::parse(changes));
  return read_spec(base::Value::parse_json(json.dump(), "a spec"),
                   {.max_timeout = std::chrono::hours(1)});
}

TEST(Spec, LastsUnlessItNamesAnotherIsolation) {
  EXPECT_TRUE(hosted_spec().is_lasting);
  EXPECT_TRUE(hosted_spec(R"({"isolation": "Lasting"})").is_lasting);
  EXPECT_FALSE(hosted_spec(R"({"isolation": "session"})").is_lasting);
  EXPECT_FALSE(hosted_spec(R"({"isolation": "call"})").is_lasting);
  EXPECT_THROW(hosted_spec(R"({"isolation": "call", "data_from": "sb-1"})"), base::Error);
}

// Stored sandboxes carry the key, so another value here would part every server from its data.
TEST(LastingKey, IsTheSameInEveryRelease) {
  EXPECT_EQ(lasting_key(hosted_spec()), "3a0e17b9a307098122db");
}

TEST(LastingKey, DiffersWithWhatAServerCanReachOrRead) {
  for (const char* change : {
           R"({"command": ["npx", "-y", "server", "x"]})",
           R"({"template": "other"})",
           R"({"setup": "true"})",
           R"({"env": {"B": "1"}})",
           R"({"egress": {"allow": ["a.example"]}})",
           R"({"egress": {"default": "allow", "allow": ["a.example", "b.example:8080"]}})",
           R"({"secrets": [{"name": "K", "value": "one", "hosts": ["b.example"]}]})",
           R"({"shares": [{"path": "/data"}]})",
           R"({"shares": [{"path": "/other", "writable": true}]})",
           R"({"files_origin": "another machine"})",
       }) {
    EXPECT_NE(lasting_key(hosted_spec(change)), lasting_key(hosted_spec())) << change;
  }
}

TEST(LastingKey, IgnoresOrderAndWhatOnlyConcernsOneClientOrOneSetUp) {
  const Spec other = hosted_spec(R"({
    "egress": {"allow": ["b.example:8080", "A.example"]}, "tools": ["t"], "timeout_seconds": 9,
    "refresh": true, "accept_changes": true, "data_from": "sb-1", "files_digest": "edited",
    "writable": ["/more"], "setup_egress": {"allow": ["c.example"]}})");
  EXPECT_EQ(lasting_key(other), lasting_key(hosted_spec()));
}

TEST(LastingKey, SaysNothingOfTheValuesOfVariablesAndSecrets) {
  for (const char* change :
       {R"({"secrets": [{"name": "K", "value": "two", "hosts": ["a.example"]}]})",
        R"({"env": {"A": "2"}})"}) {
    EXPECT_EQ(lasting_key(hosted_spec(change)), lasting_key(hosted_spec())) << change;
  }
}

TEST(WritableFolders, HoldTheServersOwnPackageHoweverItCame) {
  using testing::Contains;
  using testing::IsSupersetOf;
  using testing::Not;
  EXPECT_THAT(writable_folders(hosted_spec(), nullptr),
              testing::ElementsAre("/data", "/dev/shm", "/home/user", "/opt/mcp", "/tmp",
                                   "/var/tmp", "/workspace"));
  const auto of = [](const std::string& changes) {
    return writable_folders(hosted_spec(changes), nullptr);
  };
  EXPECT_THAT(of(R"({"command": ["node", "/app/dist/index.js"]})"), Contains("/app"));
  EXPECT_THAT(of(R"({"command": ["server"], "setup": "npm i -g server"})"),
              Contains("/usr/local/lib"));
  EXPECT_THAT(of(R"({"command": ["/usr/bin/cat"]})"), Not(Contains("/usr")));
  EXPECT_THAT(of(R"({"command": ["node", "/srv/a.js"], "shares": [{"path": "/srv"}]})"),
              Not(Contains("/srv")));

  const protocol::guest::Profile image{.user = "node", .folder = "/usr/src/app/"};
  EXPECT_THAT(writable_folders(hosted_spec(), &image), IsSupersetOf({"/home", "/usr/src/app"}));
  const protocol::guest::Profile bare{.folder = "/"};
  EXPECT_THAT(writable_folders(hosted_spec(), &bare), Not(Contains("/")));
}

TEST(Launch, NamesAServerWithoutItsSecrets) {
  EXPECT_EQ(plan_launch({"npx", "-y", "@a/b", "--key", "k"}).label, "@a/b");
  EXPECT_EQ(plan_launch({"npx", "git+https://u:k@a.example/b@1?t=k"}).label, "a.example/b@1");
  EXPECT_EQ(plan_launch({"/usr/bin/python3.13", "-m", "a.b", "k"}).label, "python3.13 -m a.b");
  EXPECT_EQ(plan_launch({"node", "a.js", "k"}).label, "node a.js");
  EXPECT_EQ(plan_launch({"node", "-e", "k"}).label, "node");
  EXPECT_EQ(plan_launch({"server", "k"}).label, "server");
}

}  // namespace
}  // namespace mayfly::agent::hosting
