#include "agent/hosting/rpc.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>
#include <rapidcheck.h>

#include "agent/hosting/json_text.h"
#include "base/json.h"

namespace mayfly::agent::hosting {
namespace {

std::string refusal_of(std::string_view text) {
  try {
    return "accepted " + parse_message(text).text();
  } catch (const RpcError& error) {
    return error_of("", error).text();
  }
}

TEST(Rpc, GivesAnErrorNoIdUnlessItKnowsTheRequests) {
  for (const char* text : {"{not json", "[]", R"({"jsonrpc":"2.0","id":null,"method":"ping"})",
                           R"({"jsonrpc":"2.0","id":1,"result":5})"}) {
    EXPECT_THAT(refusal_of(text), testing::StartsWith(R"({"jsonrpc":"2.0","error":{)")) << text;
  }
  EXPECT_THAT(refusal_of(R"({"jsonrpc":"2.0","method":"m","params":{"x":NaN},"id":"a"})"),
              testing::StartsWith(R"({"jsonrpc":"2.0","id":"a","error":{"code":-32700)"));
}

TEST(Rpc, ReadsAnErrorWithNoIdOrANullOne) {
  const std::string error = R"({"jsonrpc":"2.0","error":{"code":1}})";
  EXPECT_EQ(parse_message(error).text(), error);
  EXPECT_EQ(parse_message(with_text_at(error, {"id"}, "null")).text(), error);
}

TEST(Rpc, ReplacesLoneSurrogatesAndNothingElse) {
  const auto body_for = [](const std::string& text) {
    return parse_message(R"({"jsonrpc":"2.0","id":1,"result":{"a":")" + text + "\"}}").body;
  };
  EXPECT_EQ(body_for(R"(\ud83d)"), R"({"a":"\ufffd"})");
  EXPECT_EQ(body_for(R"(\uDE00\uD83D\uD83D\uDE00\\ud83d\\\ud83dx)"),
            R"({"a":"\ufffd\ufffd\uD83D\uDE00\\ud83d\\\ufffdx"})");
  for (const char* text : {R"(\ud83d\ude00 \u00e9)", "\\", R"(\ud8)"}) {
    EXPECT_EQ(without_lone_surrogates(text), std::nullopt) << text;
  }
}

void outline_a_message_in_pieces() {
  const auto word = rc::gen::container<std::string>(rc::gen::elementOf(std::string("a\"\\{}[]")));
  const std::string id = *word;
  const base::Json message = {
      {"error", {{*word, {*word, {*word}}}}}, {"id", id}, {"jsonrpc", "2.0"}};
  const std::string text = message.dump();
  const auto cut = *rc::gen::inRange<std::size_t>(0, text.size());
  Outline outline;
  outline.feed(text.substr(0, cut));
  outline.feed(text.substr(cut));
  RC_ASSERT(outline.text() == with_text_at(text, {"error"}, "{}"));
}

TEST(Outline, KeepsTheTopLevelWhereverTheTextIsCut) {
  EXPECT_TRUE(rc::check(outline_a_message_in_pieces));
}

TEST(Rpc, FindsTheIdOfAResponseThatIsTooLongAndNoneInALogLine) {
  LineSplitter lines;
  std::vector<std::string> seen;
  const LineSplitter::Take take = [&](std::optional<std::string_view> line) {
    seen.emplace_back(line ? std::string(*line) : envelope_in(lines.outline()).value().id);
  };
  lines.feed(R"({"result":{"id":1,"text":")" + std::string(kMaxMessageBytes, 'x'), take);
  lines.feed("\"},\"jsonrpc\":\"2.0\",\"id\":7}\nnext\n", take);
  EXPECT_THAT(seen, testing::ElementsAre("7", "next"));

  EXPECT_FALSE(envelope_in(R"(sent {"jsonrpc":"2.0","id":7,"result":{}})"));
  EXPECT_FALSE(envelope_in(R"({"id":7,"error":"x","sent":{"jsonrpc":"2.0"}})"));
}

}  // namespace
}  // namespace mayfly::agent::hosting
