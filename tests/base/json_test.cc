#include "base/json.h"

#include "tests/support/errors.h"

namespace mayfly::base {
namespace {

using tests::fails_with;
using enum ErrorKind;

Value parse(std::string_view text) { return Value::parse_json(text, "the body"); }

TEST(Json, ReadsTextWithAByteOrderMarkAndCrlf) {
  EXPECT_EQ(parse("\xEF\xBB\xBF{\r\n\"a\": 7\r\n}\r\n")["a"].integer<unsigned>(), 7U);
}

TEST(Json, NamesANestedFieldOfTheWrongType) {
  const Value root = parse(R"({"drives": [{"path": 3}]})");
  EXPECT_THAT([&] { root["drives"].items()[0]["path"].string(); },
              fails_with(kInvalid, R"("drives[0].path" must be a string)"));
}

TEST(Json, NamesMissingAndUnknownFields) {
  const Value root = parse(R"({"a": null, "b": 1})");
  EXPECT_THAT([&] { root["a"]; }, fails_with(kInvalid, R"("a" is missing)"));
  EXPECT_THAT([&] { root.allow_only({"c"}); }, fails_with(kInvalid, R"("b" is not a supported)"));
}

TEST(Json, RefusesIntegersOutOfRange) {
  for (const char* text : {"-1", "256", "1.5", "18446744073709551616"}) {
    EXPECT_THAT([&] { parse(text).integer<std::uint8_t>(); }, fails_with(kInvalid, "0 to 255"));
  }
}

TEST(Json, AcceptsTheDeepestNestingAndNoMore) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(parse(nested(kMaxJsonDepth)).items().size(), 1U);
  EXPECT_THAT([&] { parse(nested(kMaxJsonDepth + 1)); }, fails_with(kInvalid, "64 levels"));
}

TEST(Json, RefusesADocumentOfTooManyValues) {
  std::string text = "[0";
  for (std::size_t i = 0; i < kMaxJsonValues; ++i) {
    text += ",0";
  }
  EXPECT_THAT([&] { parse(text + "]"); }, fails_with(kTooLarge, "values"));
}

TEST(Json, RefusesAnythingAfterTheDocument) {
  EXPECT_THAT([] { parse("{} x"); }, fails_with(kInvalid, "the body is malformed"));
  EXPECT_THAT([] { parse({"{}\0x", 4}); }, fails_with(kInvalid, "NUL"));
}

TEST(Json, NeverQuotesAMalformedValue) {
  for (const char* text :
       {"[\"31337", "[\"31337\n\"]", "[\"31337\\q\"]", "[31337x]", "[31337e999]"}) {
    EXPECT_THAT([&] { parse(text); }, fails_with(kInvalid, "the body is malformed"));
    EXPECT_THAT([&] { parse(text); }, testing::Not(fails_with(kInvalid, "31337")));
  }
}

TEST(Cbor, RefusesInputThatWouldOverflowTheStack) {
  for (const char head : {'\x7f', '\x5f', '\x9f', '\x81', '\xc6'}) {
    EXPECT_THAT([&] { Value::parse_cbor(std::string(1'000'000, head), "the state"); },
                fails_with(kInvalid, "the state"));
  }
}

}  // namespace
}  // namespace mayfly::base
