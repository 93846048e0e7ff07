#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>
#include <rapidcheck.h>

#include "agent/hosting/json_text.h"
#include "agent/hosting/rpc.h"
#include "agent/hosting/spec.h"
#include "api/wire/clipped_output.h"
#include "base/json.h"

namespace mayfly::api::mcp {
namespace {

using testing::EndsWith;

void compare_with_the_parser() {
  const auto word = rc::gen::container<std::string>(rc::gen::elementOf(std::string("a\"\\,:{]} ")));
  const auto members = *rc::gen::container<std::map<std::string, std::string>>(word, word);
  const std::string key = *word;
  base::Json json = {{"list", {members, key, 1.5}}, {"outer", members}};
  const std::string text = json.dump(*rc::gen::inRange(-1, 3));
  for (const auto& [name, value] : members) {
    RC_ASSERT(string_at(text, {"outer", name}) == value);
  }
  RC_ASSERT(items_of(text_at(text, {"list"})).size() == 3U);
  json["outer"][key] = 7;
  RC_ASSERT(base::Json::parse(with_text_at(text, {"outer", key}, "7")) == json);
  json["outer"].erase(key);
  RC_ASSERT(base::Json::parse(with_text_at(text, {"outer", key}, "")) == json);
}

TEST(JsonText, AgreesWithTheParserOnWhatItReadsAndWrites) {
  EXPECT_TRUE(rc::check(compare_with_the_parser));
}

TEST(Rpc, KeepsABodyAsItWasSentAndLetsNoSecondIdThrough) {
  const Message message = parse_message(
      "{\"ID\":9,\"id\":1,\"\\u0069d\":2,\"jsonrpc\":\"2.0\",\"result\":{\"z\":1.0,\n\"a\":1e2}}");
  EXPECT_EQ(message.text(), R"({"jsonrpc":"2.0","id":2,"result":{"z":1.0, "a":1e2}})");
}

TEST(Launch, SetsUpWithoutTheServersArguments) {
  const Launch npx = plan_launch({"/usr/bin/npx", "-y", "-p", "@a/b@1", "b", "--key", "it's"});
  EXPECT_THAT(npx.setup, EndsWith(" '-y' '-p' '@a/b@1' 'b'"));
  EXPECT_THAT(npx.start, EndsWith(R"( '--key' 'it'\''s')"));

  const Launch uvx = plan_launch({"uv", "tool", "run", "--with", "x", "tool[all]@2", "--key"});
  EXPECT_THAT(uvx.setup, EndsWith(" '--with' 'x' 'tool[all]@2'"));
  EXPECT_THAT(uvx.start, EndsWith("exec 'tool' '--key'"));
  EXPECT_THAT(plan_launch({"uvx", "--with", "--from", "x"}).start, EndsWith("exec 'x'"));
  EXPECT_EQ(plan_launch({"node", "$HOME"}).start, "exec 'node' '$HOME'");
}

TEST(ClippedOutput, CountsCharactersOfAnyWidth) {
  ClippedOutput output(16);
  output.append("é😀日a");
  EXPECT_EQ(output.text_of(4), "é😀日a");
  output.append(std::string(100, '.') + "😀😀");
  EXPECT_EQ(output.text_of(4), "é😀\n[mayfly: 104 bytes left out]\n😀😀");
}

}  // namespace
}  // namespace mayfly::api::mcp
