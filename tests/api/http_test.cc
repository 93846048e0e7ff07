#include <rapidcheck.h>

#include "agent/net/base64.h"
#include "api/server/events.h"
#include "api/wire/clipped_output.h"
#include "api/wire/parser.h"
#include "api/wire/query.h"
#include "api/wire/run_reply.h"
#include "api/wire/run_request.h"
#include "tests/support/errors.h"

namespace mayfly::api::http {
namespace {

namespace guest = protocol::guest;
using base::ErrorKind;
using tests::fails_with;

RunRequest request_from(std::string_view json) {
  return read_run_request(base::Value::parse_json(json, "the body"), {});
}

TEST(Base64, GivesBackWhatItWasGiven) {
  EXPECT_TRUE(rc::check([](const std::string& bytes) {
    RC_ASSERT(agent::from_base64(agent::to_base64(bytes)).value() == bytes);
  }));
}

TEST(Base64, TakesLineBreaksAndMissingPaddingButNothingElse) {
  EXPECT_EQ(agent::from_base64("aGVs\r\nbG8=\n"), "hello");
  EXPECT_EQ(agent::from_base64("aGVsbG8"), "hello");
  for (const char* text : {"a", "aG=s", "aGV-", "aGV_", "aG\xc3\xa9", "aGVs!!!!"}) {
    EXPECT_EQ(agent::from_base64(text), std::nullopt) << text;
  }
}

TEST(ClippedOutput, KeepsTheStartAndTheEndHoweverTheyArrive) {
  EXPECT_TRUE(rc::check([] {
    const auto limit = *rc::gen::inRange<std::size_t>(0, 40);
    ClippedOutput output(limit);
    std::string all;
    for (const auto size : *rc::gen::container<std::vector<int>>(rc::gen::inRange(0, 30))) {
      std::string piece;
      while (std::ssize(piece) < size) {
        piece += static_cast<char>('a' + (all.size() + piece.size()) % 26);
      }
      output.append(piece);
      all += piece;
    }
    RC_ASSERT(output.text() ==
              (all.size() <= limit
                   ? all
                   : fmt::format("{}\n[mayfly: {} bytes left out]\n{}", all.substr(0, limit / 2),
                                 all.size() - limit, all.substr(all.size() - (limit + 1) / 2))));
  }));
}

TEST(ClippedOutput, SplitsNoCharacter) {
  ClippedOutput output(8);
  output.append("日本語のテキスト");
  EXPECT_EQ(output.text(), "日\n[mayfly: 18 bytes left out]\nト");
}

TEST(Parser, ReadsAChunkedRequestAByteAtATimeAndKeepsWhatFollows) {
  Parser parser(Parser::Kind::kRequest);
  for (const char c :
       std::string_view("POST /v1/run?a=b HTTP/1.1\r\nTRANSFER-encoding: chunked\r\n"
                        "\r\n2\r\nab\r\n1\r\nc\r\n0\r\nAuthorization: x\r\n\r\nGET")) {
    parser.feed({&c, 1});
  }
  EXPECT_TRUE(parser.is_done());
  EXPECT_EQ(parser.head().path, "/v1/run");
  EXPECT_EQ(parser.head().field("authorization"), "");
  EXPECT_EQ(parser.take_body(), "abc");
  EXPECT_EQ(parser.surplus(), "GET");
}

TEST(Parser, ReadsAnEmptyChunkedBodyWhereverItIsSplit) {
  const std::string_view request = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
  for (std::size_t split = 0; split < request.size(); ++split) {
    Parser parser(Parser::Kind::kRequest);
    parser.feed(request.substr(0, split));
    parser.feed("");
    parser.feed(request.substr(split));
    EXPECT_TRUE(parser.is_done()) << split;
  }
}

TEST(Parser, RefusesHeadersAndChunkHeadersWithoutEnd) {
  for (const char* start :
       {"GET / HTTP/1.1\r\nA: ", "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;"}) {
    EXPECT_THAT([&] { Parser(Parser::Kind::kRequest).feed(start + std::string(20'000, 'a')); },
                fails_with(ErrorKind::kTooLarge, "16384"));
  }
}

TEST(RunRequest, TakesNamesAsPeopleTypeThem) {
  const auto request = request_from(R"({"code": "", "language": " Shell", "encoding": "BASE64"})");
  EXPECT_EQ(request.call.run.language, guest::Language::kShell);
  EXPECT_TRUE(request.output_in_base64);
  EXPECT_EQ(request.call.run.timeout, std::chrono::seconds(25));
}

TEST(RunRequest, NamesTheFieldAtFault) {
  const std::pair<std::string, std::string> cases[] = {
      {R"("language": "cobol")", "cobol"},
      {R"("timeout_seconds": 0)", "timeout_seconds"},
      {R"("timeout_seconds": 1e99)", "timeout_seconds"},
      {R"("env": {"A": 1})", "env.A"},
      {R"("env": {"A=B": "c"})", "A=B"},
      {R"("env": {"A": "\u0000"})", "env.A"},
      {R"("args": [")" + std::string(200'000, 'a') + "\"]", "args[0]"},
      {R"("files": {"a": "!"})", "files.a"},
      {R"("files": {"a/": ""})", "a/"},
      {R"("filename": "../x")", "filename"},
      {R"("max_output_bytes": -1)", "max_output_bytes"},
      {R"("timeout": 5)", "\"timeout\""},
  };
  for (const auto& [field, named] : cases) {
    EXPECT_THAT([&] { request_from(R"({"code": "", )" + field + "}"); },
                fails_with(ErrorKind::kInvalid, named));
  }
}

TEST(RunReply, ListsAFileThatIsTooLargeAndStillCarriesTheNext) {
  RunReply reply(100, false);
  reply.add(guest::File{"huge.bin"});
  for (std::size_t i = 0; i <= kMaxInlineArtifactBytes / base::kMiB; ++i) {
    reply.add(guest::Data{std::string(base::kMiB, 'x')});
  }
  reply.add(guest::File{"Table.CSV"});
  reply.add(guest::Data{"a,b"});

  const auto json = base::Value::parse_json(reply.json(), "the reply");
  const auto artifacts = json["artifacts"].items();
  EXPECT_TRUE(json["truncated"].boolean());
  EXPECT_EQ(artifacts[0]["size"].integer<std::size_t>(), kMaxInlineArtifactBytes + base::kMiB);
  EXPECT_FALSE(artifacts[0].find("data"));
  EXPECT_EQ(artifacts[1]["data"].string(), "YSxi");
  EXPECT_EQ(artifacts[1]["mime_type"].string(), "text/csv");
}

TEST(Query, IsDecodedAsBrowsersEncodeIt) {
  using testing::Pair;
  EXPECT_THAT(parse_query("path=%2Fa+b%3D%e2%82%AC&&flag&x=1=2"),
              testing::ElementsAre(Pair("path", "/a b=€"), Pair("flag", ""), Pair("x", "1=2")));
  for (const char* query : {"a=%", "a=%4", "a=%4g", "%-1=b"}) {
    EXPECT_THAT([&] { parse_query(query); }, fails_with(base::ErrorKind::kInvalid, "escape"));
  }
}

TEST(WholeCharacters, ComeOutWhereverTheBytesAreCut) {
  const std::vector<std::string> characters = {"a", "я", "語", "🙂", "\xff"};
  WholeCharacters stream;
  for (const std::string& character : characters) {
    for (const char byte : character.substr(0, character.size() - 1)) {
      EXPECT_EQ(stream.pass({&byte, 1}), "");
    }
    EXPECT_EQ(stream.pass({&character.back(), 1}), character);
  }
  EXPECT_EQ(stream.pass("a\xf0\x9f"), "a");
  EXPECT_EQ(stream.rest(), "\xf0\x9f");
}

}  // namespace
}  // namespace mayfly::api::http
