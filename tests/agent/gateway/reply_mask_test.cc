#include "agent/gateway/masking/reply_mask.h"

#include <list>

#include "agent/net/http_parser.h"
#include "base/random.h"
#include "tests/agent/gateway/compressed.h"
#include "tests/agent/gateway/masking_chain.h"
#include "tests/support/errors.h"

namespace mayfly::agent::gateway {
namespace {

using tests::compressed_as;

class MaskedReplies : public testing::Test {
 protected:
  /// Returns the request as the server gets it.
  Head ask(std::vector<Field> fields = {}, std::string method = "GET", bool is_http_1_0 = false) {
    Head head{.method = std::move(method), .is_http_1_0 = is_http_1_0, .fields = std::move(fields)};
    return tests::send_request(mask, std::move(head));
  }

  std::string drain() {
    std::string out;
    while (const std::optional<std::string> piece = mask.next()) {
      largest_piece = std::max(largest_piece, piece->size());
      out += *piece;
    }
    return out;
  }

  std::string seen(std::string_view bytes, std::size_t step = 16384) {
    std::string out;
    for (std::size_t at = 0; at < bytes.size(); at += step) {
      mask.feed(bytes.substr(at, step));
      out += drain();
    }
    return out;
  }

  static std::string sized(std::string_view fields, const std::string& body, int status = 200) {
    return fmt::format("HTTP/1.1 {} OK\r\n{}Content-Length: {}\r\n\r\n{}", status, fields,
                       body.size(), body);
  }

  static std::string chunked(std::string_view fields, const std::string& body) {
    return fmt::format("HTTP/1.1 200 OK\r\n{}Transfer-Encoding: chunked\r\n\r\n{}0\r\n\r\n", fields,
                       chunk_of(body));
  }

  /// Of exactly one whole reply, which has no compression.
  static std::string body_of(std::string_view reply) {
    Parser parser(Parser::Kind::kReply);
    parser.feed(reply);
    EXPECT_TRUE(parser.is_done());
    EXPECT_EQ(parser.surplus(), "");
    EXPECT_EQ(parser.head().field("content-encoding"), "");
    return parser.take_body();
  }

  static std::string frame(char first, const std::string& payload) {
    return std::string{first, static_cast<char>(payload.size())} + payload;
  }

  void expect_refusal(const std::string& reply, const char* words) {
    EXPECT_THAT([&] { seen(reply); }, tests::fails_with(base::ErrorKind::kSystem, words));
  }

  const std::string filler = base::random_hex(MaskedReply::kMaxGatheredBytes + 50'000);
  const std::string binary = "Content-Type: application/octet-stream\r\n";
  FilterChain mask = tests::chain_that_masks("hunter2");
  std::size_t largest_piece = 0;
};

TEST_F(MaskedReplies, HaveThePlaceholderInEveryPartAndStayInStepWithTheRequests) {
  const auto replies = [](const std::string& key) {
    const std::string page = "bad key " + key;
    return fmt::format(
        "HTTP/1.1 103 Hint\r\nLink: </{0}>\r\n\r\n"
        "HTTP/1.1 401 Not {0}\r\nX-{0}: 1\r\nContent-Length: {1}\r\n\r\n{2}"
        "HTTP/1.1 302 Go\r\nLocation: /?key={0}\r\nContent-Length: 0\r\n\r\n"
        "HTTP/1.1 200 To HEAD\r\nKey: {0}\r\nContent-Length: 99\r\n\r\n"
        "HTTP/1.1 304 Same\r\nETag: {0}\r\nContent-Length: 99\r\n\r\n"
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nKey: {0}\r\n\r\n"
        "HTTP/1.0 408 Unasked {0}\r\nContent-Length: 0\r\n\r\n",
        key, page.size(), page);
  };
  for (const std::size_t step : {1, 3, 1000}) {
    for (const char* method : {"GET", "GET", "HEAD", "GET", "POST"}) {
      ask({}, method);
    }
    EXPECT_EQ(seen(replies("hunter2"), step), replies("placeholder"));
  }
}

TEST_F(MaskedReplies, HaveItWhereItIsSplitBetweenChunks) {
  ask();
  EXPECT_EQ(body_of(seen("HTTP/1.1 200\r\nTransfer-Encoding: chunked\r\n\r\n"
                         "4;hunter2\r\n<hun\r\n1\r\nt\r\n8\r\ner2>hunt\r\n0\r\n\r\n",
                         1)),
            "<placeholder>hunt");
}

TEST_F(MaskedReplies, HaveItInsideEveryCompressionAtEverySize) {
  for (const std::string coding : {"gzip", "deflate", "raw", "br", "zstd"}) {
    const std::string field =
        fmt::format("Content-Encoding: {}\r\n", coding == "raw" ? "Deflate" : coding);
    for (const std::string& around : {std::string("."), filler}) {
      const std::string body = compressed_as(coding, around + "hunter2" + around);
      for (const std::string& reply : {sized(field, body), chunked(field, body)}) {
        ask({{"Accept-Encoding", "gzip"}});
        EXPECT_TRUE(body_of(seen(reply, around.size() == 1 ? 1 : 9999)) ==
                    around + "placeholder" + around)
            << coding;
      }
    }
  }
}

TEST_F(MaskedReplies, AreUnchangedIfTheyAreShortOrAreFilesAndHoldNoSecret) {
  const std::string gzip = "Content-Encoding: gzip\r\n";
  for (const std::string& reply :
       {sized("Content-MD5: x\r\n", "hunt"), sized(gzip, compressed_as("gzip", "hunt")),
        sized(gzip, compressed_as("gzip", filler)), sized(binary, filler),
        sized(binary + gzip, compressed_as("gzip", filler + filler))}) {
    ask();
    EXPECT_TRUE(seen(reply) == reply);
  }
}

TEST_F(MaskedReplies, KeepTheLengthOfALargeFile) {
  ask();
  EXPECT_TRUE(seen(sized(binary, filler + "hunter2")) == sized(binary, filler + "placeho"));
  ask();
  expect_refusal(
      sized(binary + "Content-Encoding: gzip\r\n", compressed_as("gzip", filler + "hunter2")),
      "compressed file");
}

TEST_F(MaskedReplies, ComeInBoundedPiecesHoweverWellTheyWereCompressed) {
  const std::string text(8 << 20, '.');
  ask({{"Accept-Encoding", "gzip"}});
  const std::string reply = sized("Content-Encoding: zstd\r\n", compressed_as("zstd", text));
  EXPECT_GT(seen(reply).size(), text.size());
  EXPECT_LT(largest_piece, 65536);
}

TEST_F(MaskedReplies, Stream) {
  ask();
  const std::string head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n";
  EXPECT_EQ(seen(head), head);
  EXPECT_EQ(seen("data: hunter2\n\n"), "data: placeholder\n\n");
  EXPECT_EQ(mask.patience(), std::nullopt);
  EXPECT_EQ(seen("... hunt"), "");
  EXPECT_NE(mask.patience(), std::nullopt);
  mask.pause();
  EXPECT_EQ(drain(), "... ");
  mask.hang_up(true);
  EXPECT_EQ(drain(), "hunt");
}

TEST_F(MaskedReplies, AreNotKeptWaitingByASlowServerAndDoNotLookWholeIfItBreaksOff) {
  ask();
  EXPECT_EQ(seen("HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\nso far"), "");
  mask.pause();
  EXPECT_EQ(drain(), "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n" +
                         chunk_of("so far"));
  EXPECT_EQ(seen(" hunter"), "");
  mask.hang_up(true);
  EXPECT_EQ(drain(), chunk_of(" "));
}

TEST_F(MaskedReplies, HaveNoChunksForAClientOfHttp10) {
  EXPECT_EQ(ask({{"Connection", "keep-alive"}}, "GET", true).folded("connection"), "close");
  EXPECT_TRUE(seen(sized("", filler + "hunter2")) ==
              "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + filler + "placeholder");
}

TEST_F(MaskedReplies, AreAskedForOnlyInFormsThatCanBeSearched) {
  const Field all{"Accept-Encoding", "br, zstd, GZIP;q=0.5"};
  EXPECT_EQ(fields_text(ask({all, {"TE", "gzip"}, {"Sec-WebSocket-Extensions", "x"}}).fields),
            "Accept-Encoding: gzip\r\n\r\n");
  for (const Head& head : {ask({all}, "HEAD"), ask({all, {"Range", "bytes=0-"}}),
                           ask({{"Accept-Encoding", "br, gzip; q=0"}})}) {
    EXPECT_EQ(head.folded("accept-encoding"), "identity");
  }
  EXPECT_EQ(ask({{"Range", "bytes=0-1,2-3"}}).folded("range"), "");
  EXPECT_EQ(ask({{"Range", "items=0-9"}}).folded("range"), "items=0-9");
}

TEST_F(MaskedReplies, GiveTheRangeThatWasAskedForAndNoSecretInPieces) {
  const std::string file = std::string(5000, '.') + "hunter2" + std::string(4990, '.') + "end";
  const auto part = [&](std::size_t first, std::size_t last, const std::string& whole) {
    return sized(fmt::format("Content-Range: bytes {}-{}/10000\r\n", first, last),
                 whole.substr(first, last - first + 1), 206);
  };
  const auto fetch = [&](const std::string& range) {
    const std::string asked = ask({{"Range", "bytes=" + range}}).folded("range").substr(6);
    const std::string last = asked.substr(asked.find('-') + 1);
    if (asked.starts_with('-')) {
      return seen(part(10000 - std::stoul(last), 9999, file), 500);
    }
    return seen(
        part(std::stoul(asked), std::min(std::stoi(last.empty() ? "9999" : last), 9999), file));
  };
  const std::string shown = std::string(file).replace(5000, 7, "placeho");
  EXPECT_EQ(fetch("4998-5002"), part(4998, 5002, shown));
  EXPECT_EQ(fetch("5003-5003"), part(5003, 5003, shown));
  EXPECT_EQ(fetch("0-9"), part(0, 9, shown));
  EXPECT_EQ(fetch("5003-"), part(5003, 9999, shown));
  EXPECT_EQ(fetch("9990-20000"), part(9990, 9999, shown));
  EXPECT_EQ(fetch("-3"), part(9997, 9999, shown));
  EXPECT_EQ(fetch("10000-"),
            "HTTP/1.1 416 Range Not Satisfiable\r\nContent-Range: bytes */10000\r\n"
            "Content-Length: 0\r\n\r\n");
}

TEST_F(MaskedReplies, HaveThePlaceholderInWebSocketMessages) {
  ask({{"Upgrade", "websocket"}});
  const std::string head = "HTTP/1.1 101 Yes\r\n\r\n";
  EXPECT_EQ(seen(head + frame('\x01', "a hun") + frame('\x89', "hunter2") + frame('\x80', "ter2") +
                     frame('\x82', "hunt") + frame('\x81', ""),
                 1),
            head + frame('\x89', "placeholder") + frame('\x81', "a placeholder") +
                frame('\x82', "hunt") + frame('\x81', ""));

  const std::string large = seen(std::string("\x82\x7f\0\0\0\0\0\x05\0\0", 10) +
                                 std::string(0x50000 - 7, '.') + "hunter2");
  ASSERT_TRUE(large.starts_with("\x02\x7f"));
  const std::size_t size = std::ranges::count(large.substr(10), '.');
  EXPECT_EQ(size, 0x50000 - 7);
  EXPECT_TRUE(large.ends_with("placeholder"));
  expect_refusal(frame('\xc1', "compressed"), "extension");
}

TEST(ReplyMask, RefusesWhatItCannotSearchAndQuotesNoneOfIt) {
  const std::string cut = compressed_as("gzip", "some text").substr(0, 15);
  const std::vector<std::string> replies = {
      "200 OK\r\nContent-Encoding: hunter2\r\nContent-Length: 1\r\n\r\nx",
      "200 OK\r\nContent-Encoding: gzip, br\r\nContent-Length: 1\r\n\r\nx",
      "200 OK\r\nContent-Encoding: zstd\r\nContent-Length: 7\r\n\r\nhunter2",
      "200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 15\r\n\r\n" + cut,
      "200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n",
      "206 Part\r\nContent-Encoding: gzip\r\nContent-Length: 1\r\n\r\nx",
      "101 Unasked\r\n\r\n",
      "hunter2\r\n\r\n"};
  for (const std::string& each : replies) {
    FilterChain mask = tests::chain_that_masks("another secret");
    tests::send_request(mask, {.method = "GET"});
    const std::string reply = "HTTP/1.1 " + each;
    mask.feed(reply);
    const auto drain = [&] {
      while (const std::optional<std::string> piece = mask.next()) {
        EXPECT_EQ(*piece, "");
      }
    };
    EXPECT_THAT(drain,
                testing::ThrowsMessage<base::Error>(testing::Not(testing::HasSubstr("hunter2"))))
        << each;
  }
}

TEST(Decompressor, LimitsHowManyLargeWindowsThereAreAtOnce) {
  std::list<std::unique_ptr<Decompressor>> open;
  while (open.size() < Decompressor::kMaxWithLargeWindow) {
    open.push_back(Decompressor::make("br"));
  }
  EXPECT_THAT([] { Decompressor::make("zstd"); },
              tests::fails_with(base::ErrorKind::kForbidden, "limit"));
  open.pop_back();
  EXPECT_NE(Decompressor::make("zstd"), nullptr);
}

}  // namespace
}  // namespace mayfly::agent::gateway
