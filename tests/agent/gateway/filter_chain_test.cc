#include "agent/gateway/filters/filter_chain.h"

#include <utility>

#include "agent/gateway/filter_list.h"
#include "agent/gateway/protocols/inspector.h"
#include "tests/support/errors.h"

namespace mayfly::agent::gateway {
namespace {

/// Holds each message until it is complete, and refuses one that has the word "classified".
class WordScanner final : public Filter {
 public:
  void on_request(Part& part) override { scan(request_, part); }
  void on_reply(Part& part) override { scan(reply_, part); }

 private:
  static void scan(Part& held, Part& part) {
    if (part.head) {
      held.head = std::exchange(part.head, std::nullopt);
    }
    held.body += std::exchange(part.body, {});
    if (held.body.contains("classified") || held.body.contains("hunter2")) {
      refuse("it is classified");
    }
    if (part.state == Part::State::kComplete || part.is_websocket) {
      part.head = std::exchange(held.head, std::nullopt);
      part.body = std::exchange(held.body, {});
    }
  }

  Part request_;
  Part reply_;
};

class ScannedConnection : public testing::Test {
 protected:
  static Filters with_scanner() {
    Filters filters =
        make_filters({.check_host = [](std::string_view) {}, .secrets = {{"KEY", "hunter2"}}});
    filters.insert(filters.begin() + 2, std::make_unique<WordScanner>());
    return filters;
  }

  std::string server_gets(std::string_view bytes) {
    std::string out;
    while (!bytes.empty()) {
      out += inspector.from_guest(bytes);
    }
    return out;
  }

  std::string guest_gets(std::string_view bytes) {
    std::string out;
    inspector.filters().feed(bytes);
    while (const std::optional<std::string> piece = inspector.filters().next()) {
      out += *piece;
    }
    if (!out.empty()) {
      inspector.from_server(out);
    }
    return out;
  }

  const std::string post = "POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n";
  const std::string ok = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
  const std::string placeholder = placeholder_for("KEY");
  Inspector inspector{[](std::string_view) {}, with_scanner()};
};

TEST_F(ScannedConnection, HoldsARequestUntilTheFilterReleasesIt) {
  EXPECT_EQ(server_gets(post + "2\r\nab\r\n"), "");
  EXPECT_EQ(server_gets("1\r\nc\r\n0\r\n\r\n"), post + "3\r\nabc\r\n0\r\n\r\n");
}

TEST_F(ScannedConnection, RefusesARequestOfWhichTheServerHasHadNothing) {
  EXPECT_EQ(server_gets(post + "5\r\nclass\r\n"), "");
  EXPECT_THAT([&] { server_gets("5\r\nified\r\n"); },
              tests::fails_with(base::ErrorKind::kForbidden, "classified"));
  EXPECT_TRUE(inspector.may_answer());
}

TEST_F(ScannedConnection, HoldsAReplyAndShowsTheFilterNoSecret) {
  server_gets(post + "0\r\n\r\n");
  EXPECT_EQ(guest_gets(ok + "8\r\nhunter2\n\r\n"), "");
  EXPECT_EQ(guest_gets("0\r\n\r\n"), ok + "2f\r\n" + placeholder + "\n\r\n0\r\n\r\n");
}

TEST_F(ScannedConnection, RefusesAReplyOfWhichTheGuestHasHadNothing) {
  server_gets(post + "0\r\n\r\n");
  EXPECT_THAT([&] { guest_gets(ok + "b\r\nclassified\n\r\n"); },
              tests::fails_with(base::ErrorKind::kForbidden, "classified"));
  EXPECT_TRUE(inspector.may_answer());
}

TEST_F(ScannedConnection, ShowsTheFilterWhatFollowsAnUpgrade) {
  server_gets("GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n\r\n");
  guest_gets("HTTP/1.1 101 Yes\r\n\r\n");
  EXPECT_EQ(server_gets("frames"), "frames");
  EXPECT_THAT([&] { server_gets("classified"); },
              tests::fails_with(base::ErrorKind::kForbidden, "classified"));
}

TEST(ProxyFilters, RewriteTheRequestThatHasPassedAndAllowNoUpgradeAfterIt) {
  Inspector inspector([](std::string_view) {}, {});
  std::string_view bytes = "GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n\r\n";
  while (!bytes.empty()) {
    inspector.from_guest(bytes);
  }
  const std::string start = " http://a.test/ HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n";
  EXPECT_EQ(inspector.append_filters(make_proxy_filters({"a.test", 80}, "")), "GET" + start);

  inspector.from_server("HTTP/1.1 101 Yes\r\n\r\n");
  bytes = "PUT http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n";
  EXPECT_EQ(inspector.from_guest(bytes), "PUT" + start);
}

}  // namespace
}  // namespace mayfly::agent::gateway
