#include <cstdlib>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "api/cli/mcp/options.h"
#include "base/scope_exit.h"

namespace mayfly::api::cli {
namespace {

TEST(Spec, OfANamedServerKeepsClientsApartByDefault) {
  agent::Config config;
  config.servers = specs_of_servers(
      R"({"a": {"command": ["cat"]}, "b": {"command": ["cat"], "isolation": "lasting"}})", {});
  const auto specs = hosting::read_named_specs(config);
  EXPECT_FALSE(specs.at("a").is_lasting);
  EXPECT_TRUE(specs.at("b").is_lasting);
}

TEST(McpPlan, TellsSharesApartByWhatIsExcluded) {
  const auto origin = [](std::vector<std::string> exclude) {
    McpOptions options{.shares = {"/usr"}, .command = {"cat"}};
    options.exclude = std::move(exclude);
    return base::Json::parse(McpPlan(options).spec).at("files_origin").dump();
  };
  EXPECT_NE(origin({}), origin({".env"}));
  EXPECT_EQ(origin({"a", "b"}), origin({"b", "a"}));
}

TEST(McpPlan, UsesTheMirrorThatTheEnvironmentNames) {
  const base::ScopeExit unset([] { ::unsetenv("MAYFLY_PYTHON_INDEX"); });
  const auto plan = [](const char* url, std::vector<std::string> command) {
    ::setenv("MAYFLY_PYTHON_INDEX", url, 1);
    return base::Json::parse(McpPlan({.command = std::move(command)}).spec);
  };
  const base::Json spec = plan("https://a.example:81/simple", {"uv", "tool", "run", "x"});
  EXPECT_EQ(spec["command"][3], "--default-index=https://a.example:81/simple");
  EXPECT_EQ(spec["setup_egress"].dump(), R"({"allow":["a.example:81"],"default":"allow"})");
  EXPECT_FALSE(plan("https://a.example", {"python3", "x"}).contains("setup_egress"));
  EXPECT_THROW(plan("https://u:k@a.example", {"uvx", "x"}), base::Error);
  EXPECT_THROW(plan("a", {"uvx", "x"}), base::Error);
}

}  // namespace
}  // namespace mayfly::api::cli
