#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>
#include <rapidcheck.h>

#include "agent/hosting/json_text.h"
#include "api/cli/mcp/replay.h"
#include "api/mcp/tool_result.h"

namespace mayfly::api::mcp {
namespace {

void read_a_text_in_parts() {
  const std::vector<std::string> pieces = {"a", "\n", "\x01", "\"", "é", "日", "😀"};
  std::string unit = "a";
  for (const std::string& piece :
       *rc::gen::container<std::vector<std::string>>(5, rc::gen::elementOf(pieces))) {
    unit += piece;
  }
  std::string whole;
  while (whole.size() < 15'000) {
    whole += unit;
  }
  const std::size_t length = *rc::gen::inRange<std::size_t>(4000, kMaxResultBytes);
  for (std::size_t offset = 0; offset < whole.size();) {
    const std::string json = file_part_result(whole.substr(offset, length), offset, whole.size());
    const base::Json result = base::Json::parse(json);
    RC_ASSERT(result.dump(-1, ' ', true).size() <= kMaxResultBytes);
    const std::string shown = result["content"][0]["text"];
    RC_ASSERT(!shown.empty() && whole.substr(offset).starts_with(shown));
    offset += shown.size();
    RC_ASSERT(json.contains("offset " + std::to_string(offset)) == (offset < whole.size()));
  }
}

TEST(ToolResult, GivesAWholeTextInPartsThatFit) { EXPECT_TRUE(rc::check(read_a_text_in_parts)); }

TEST(ToolResult, CutsTheMiddleOfALongMessage) {
  const std::string result = text_result("start" + std::string(100'000, '\x01') + "end", true);
  EXPECT_LE(result.size(), kMaxResultBytes);
  EXPECT_THAT(result, testing::AllOf(testing::HasSubstr("start"), testing::HasSubstr("end")));
}

TEST(Replay, RepeatsWhatTheClientHasSetUpAndHidesTheResponses) {
  using Kind = Message::Kind;
  cli::Replay replay;
  replay.note_sent({Kind::kRequest, "1", "resources/subscribe", R"({"uri":"a"})"});
  replay.note_sent({Kind::kRequest, "2", "resources/subscribe", R"({"uri":"b"})"});
  replay.note_sent({Kind::kRequest, "3", "resources/unsubscribe", R"({"uri":"a"})"});
  replay.note_sent({Kind::kRequest, "4", "initialize", "{}"});
  replay.note_sent({Kind::kRequest, "5", "tools/call", "{}"});
  replay.note_sent(notification_of("notifications/cancelled", R"({"requestId":3})"));
  EXPECT_TRUE(replay.note_received(result_of("4", "{}")));
  EXPECT_THAT(replay.take_open_requests(), testing::ElementsAre("1", "2", "5"));

  const std::vector<Message> messages = replay.messages();
  ASSERT_EQ(messages.size(), 2U);
  EXPECT_EQ(messages[0].method, "initialize");
  EXPECT_EQ(string_at(messages[1].body, {"uri"}), "b");
  EXPECT_FALSE(replay.note_received(result_of(messages[0].id, "{}")));
}

}  // namespace
}  // namespace mayfly::api::mcp
