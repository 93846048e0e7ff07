#include "agent/net/url.h"

#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

TEST(ServerUrl, IsReadAsPeopleTypeIt) {
  EXPECT_EQ(ServerUrl::parse(" HTTPS://S3.Example.org:443/b/c/ ", "s3").text(),
            "https://s3.example.org/b/c");
  for (const std::string authority : {"[::1]:2379", "[::1]", "10.0.0.1:65535", "1.2.3.4.nip.test",
                                      "1.2.3.4a.test", "etcd_1:1", "host:443"}) {
    EXPECT_EQ(ServerUrl::parse("http://" + authority, "etcd").authority(), authority);
  }
}

TEST(ServerUrl, IsRefusedIfItCouldBreakARequest) {
  for (const char* url : {"",
                          "host:1",
                          "ftp://host",
                          "http://",
                          "http:host",
                          "http:///path",
                          "http://:80",
                          "http:/a://b",
                          "http://[::1]a",
                          "http://host:80a",
                          "http://host:",
                          "http://host:0",
                          "http://host:65536",
                          "http://host:65616",
                          "http://host:99999",
                          "http://host:4294967376",
                          "http://host:http",
                          "http://a:b@host",
                          "http://@host",
                          "http://host/b?c",
                          "http://host/b#c",
                          "http://host/a b",
                          "http://host/a%20b",
                          "http://ho%73t",
                          "http://host\r\nX: y"}) {
    EXPECT_THAT([&] { ServerUrl::parse(url, "s3"); },
                tests::fails_with(base::ErrorKind::kInvalid, "s3 must be a URL"))
        << url;
  }
}

TEST(ServerUrl, KeepsTheEscapesOfAPathWhereTheyAreAllowed) {
  EXPECT_EQ(ServerUrl::try_parse("http://host/~a%20b/").value_or(ServerUrl()).path, "/~a%20b");
}

TEST(RequestUrl, KeepsItsTargetAsItWasSpelled) {
  const RequestUrl url = RequestUrl::parse("http://host:81/a%2Fb/role+x=,@/?id=1&b", "it");
  EXPECT_EQ(url.origin.text(), "http://host:81");
  EXPECT_EQ(url.target, "/a%2Fb/role+x=,@/?id=1&b");
  EXPECT_EQ(RequestUrl::parse("http://host", "it").target, "/");
  EXPECT_EQ(RequestUrl::parse("http://host?a", "it").target, "/?a");
  EXPECT_THAT([] { RequestUrl::parse("http://a:b@host/", "it"); },
              tests::fails_with(base::ErrorKind::kInvalid, "it must be a URL"));
}

TEST(PercentCoding, EscapesAsS3SignsAndGivesEveryByteBack) {
  EXPECT_EQ(url_encoded("aZ0-._~ /+%é"), "aZ0-._~%20%2F%2B%25%C3%A9");
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) {
    bytes += static_cast<char>(byte);
  }
  EXPECT_EQ(url_decoded(url_encoded(bytes)), bytes);
  EXPECT_EQ(url_encoded(""), "");
  EXPECT_EQ(url_decoded(""), "");
}

TEST(PercentCoding, TakesAPlusForASpaceOnlyInAQuery) {
  EXPECT_EQ(url_decoded("a+%2b é"), "a++ é");
  EXPECT_EQ(url_decoded("a+%2b é", true), "a + é");
}

TEST(PercentCoding, RefusesAMalformedEscape) {
  for (const char* text : {"%", "a%", "%4", "abc%4", "%4g", "%-1", "%41%", "abc%%41"}) {
    EXPECT_EQ(url_decoded(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace mayfly::agent
