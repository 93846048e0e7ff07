#include "agent/gateway/policy.h"

#include <nlohmann/json.hpp>
#include <rapidcheck.h>

#include "tests/support/errors.h"

namespace mayfly::agent::gateway {
namespace {

using Spellings = std::vector<std::pair<std::string, std::string>>;

Policy policy_from_json(std::string_view json) {
  return read_policy(base::Value::parse_json(json, "the policy"));
}

TEST(Host, HasOneFormHoweverItIsSpelled) {
  const Spellings spellings = {{" API.Example.com. ", "api.example.com"},
                               {"_acme.example.org", "_acme.example.org"},
                               {"cafe", "cafe"},
                               {"1.example.org", "1.example.org"},
                               {"127.0.0.1.", "127.0.0.1"},
                               {"0x7F.1", "127.0.0.1"},
                               {"0177.0.0.01", "127.0.0.1"},
                               {"2130706433", "127.0.0.1"},
                               {"[::FFFF:7f00:1]", "127.0.0.1"},
                               {"[2001:DB8:0::1]", "2001:db8::1"}};
  for (const auto& [typed, form] : spellings) {
    EXPECT_EQ(canonical_host(typed), form) << typed;
  }
}

TEST(Host, IsNeitherAMistypedAddressNorMoreThanAName) {
  for (const char* text :
       {"", ".", "a..b", ".a", "a.b..", "a b", "a:80", "a/b", "[a.org]", "*.org", "256.0.0.1",
        "1.2.3.4.5", "08.0.0.1", "a.0x7f", "127.0.0.1 x", "fe80::1%eth0", "b\xc3\xbc.example"}) {
    EXPECT_EQ(canonical_host(text), std::nullopt) << text;
  }
  EXPECT_EQ(canonical_host(std::string("127.0.0.1") + '\0' + ".example.org"), std::nullopt);
  const std::string label(63, 'a');
  const std::string longest = fmt::format("{0}.{0}.{0}.{1}", label, label.substr(2));
  EXPECT_EQ(canonical_host(longest + "."), longest);
  EXPECT_EQ(canonical_host(longest + "a"), std::nullopt);
  EXPECT_EQ(canonical_host(label + "a.org"), std::nullopt);
}

TEST(Rule, MeansTheObviousThingAsPeopleTypeIt) {
  const Spellings spellings = {
      {" API.Example.com. \r\n", "api.example.com"},
      {"api.example.com. : 443", "api.example.com:443"},
      {"HTTPS://api.example.com/", "api.example.com:443"},
      {"http://api.example.com", "api.example.com:80"},
      {"https://*.example.org:8443/", "*.example.org:8443"},
      {"ssh://example.com", "example.com:22"},
      {"postgres://example.com:5432", "example.com:5432"},
      {"example.com/", "example.com"},
      {"example.com:*", "example.com:*"},
      {"example.com:8000 - 8100", "example.com:8000-8100"},
      {"*", "*"},
      {"*:22", "*:22"},
      {"192.0.2.1/32", "192.0.2.1"},
      {"192.0.2.0/24:5432", "192.0.2.0/24:5432"},
      {"0.0.0.0/0", "0.0.0.0/0"},
      {"http://192.0.2.1:8080/", "192.0.2.1:8080"},
      {"::ffff:192.0.2.0/120", "192.0.2.0/24"},
      {"2001:DB8::1", "2001:db8::1"},
      {"2001:db8::1:443", "2001:db8::1:443"},
      {"[2001:db8::1]", "2001:db8::1"},
      {"https://[2001:db8::1]/", "[2001:db8::1]:443"},
      {"2001:db8::/32", "2001:db8::/32"},
      {"2001:db8::/32:443", "[2001:db8::]/32:443"},
      {"[2001:db8::/32]:443", "[2001:db8::]/32:443"},
  };
  for (const auto& [typed, meant] : spellings) {
    EXPECT_EQ(Rule::parse(typed).text(), meant) << typed;
    EXPECT_EQ(Rule::parse(typed), Rule::parse(meant)) << typed;
  }
}

TEST(Rule, IsRefusedWithWhatToWriteWhenItIsDoubtful) {
  const Spellings mistakes = {
      {" ", "empty"},
      {"https://example.com/simple/", R"(Write "example.com:443")"},
      {"example.com?x=1", R"(Write "example.com")"},
      {"http://10.0.0.0/8", "not a path"},
      {"gopher://example.com", "HOST:PORT"},
      {"udp://example.com:53", "TCP"},
      {".example.com", R"("*.example.com")"},
      {"*example.com", "*.example.com"},
      {"api.*.com", "*.example.com"},
      {"10.0.0.*", "192.0.2.0/24"},
      {"*.10.0.0.1", "192.0.2.0/24"},
      {"a.org, b.org", "a rule of its own"},
      {"b\xc3\xbc.example", "xn--"},
      {"example.com:", "from 1 to 65535"},
      {"example.com:0", "from 1 to 65535"},
      {"example.com:65536", "from 1 to 65535"},
      {"example.com:80,443", "one port"},
      {"example.com:90-80", "lower port first"},
      {":443", "a name or an address"},
      {"443", "four decimal numbers"},
      {"010.0.0.1", "four decimal numbers"},
      {"10/8", "four decimal numbers"},
      {"10.0.0.256", "a name or an address"},
      {"10.0.0.0/33", "a name or an address"},
      {"10.0.0.5/24", R"("10.0.0.0/24" for the range, or "10.0.0.5")"},
      {"[::1", "[2001:db8::1]:443"},
  };
  for (const auto& mistake : mistakes) {
    const auto parse = [&] { Rule::parse(mistake.first); };
    EXPECT_THAT(parse, tests::fails_with(base::ErrorKind::kInvalid, mistake.second));
    EXPECT_THAT(parse, tests::fails_with(base::ErrorKind::kInvalid, '"' + mistake.first + '"'));
  }
}

TEST(Rule, IsRefusedWithoutRepeatingAPassword) {
  EXPECT_THAT(
      [] { Rule::parse("https://me:hunter2@example.com"); },
      testing::ThrowsMessage<base::Error>(testing::AllOf(
          testing::HasSubstr("@example.com"), testing::Not(testing::HasSubstr("hunter2")))));
}

TEST(Rule, IsEitherRefusedOrReadBackFromItsText) {
  const auto piece =
      rc::gen::element<std::string>("a", "Org", ".", "*", "*.", ":", "::", "/", "[", "]", "1", "80",
                                    "-", " ", "10.0.0.0", "/8", "https://", "ffff", "0x", ":*");
  EXPECT_TRUE(rc::check([&] {
    for (int round = 0; round < 30; ++round) {
      std::string typed;
      for (int count = *rc::gen::element(1, 2, 3, 4, 5); count > 0; --count) {
        typed += *piece;
      }
      Rule rule;
      try {
        rule = Rule::parse(typed);
      } catch (const base::Error& error) {
        RC_ASSERT(error.kind() == base::ErrorKind::kInvalid);
        continue;
      }
      RC_ASSERT(Rule::parse(rule.text()) == rule);
    }
  }));
}

TEST(Rule, CoversTheNamesBelowAWildcardButNotItsApex) {
  const Rule rule = Rule::parse("*.example.org");
  EXPECT_TRUE(rule.covers("a.example.org"));
  EXPECT_TRUE(rule.covers("a.b.example.org"));
  for (const char* host : {"example.org", "badexample.org", "a.example.org.example.com", "org"}) {
    EXPECT_FALSE(rule.covers(host)) << host;
  }
}

TEST(Rule, KeepsNamesAndTheTwoKindsOfAddressApart) {
  EXPECT_FALSE(Rule::parse("*").covers("192.0.2.1"));
  EXPECT_FALSE(Rule::parse("0.0.0.0/0").covers("example.org"));
  EXPECT_FALSE(Rule::parse("0.0.0.0/0").covers("2001:db8::1"));
  EXPECT_FALSE(Rule::parse("::/0").covers("192.0.2.1"));
  EXPECT_TRUE(Rule::parse("::/0").covers("2001:db8::1"));
}

TEST(Policy, IsWrittenAsItIsMeant) {
  const Policy policy =
      policy_from_json(R"({"default": " Allow", "block": ["A.org.", "https://b.org/"]})");
  const std::string json = base::to_json_text(to_json(policy));
  EXPECT_EQ(json, R"({"allow":[],"block":["a.org","b.org:443"],"default":"allow"})");
  EXPECT_EQ(policy_from_json(json), policy);
  EXPECT_FALSE(policy_from_json("{}").allows_anything());
}

TEST(Policy, NamesTheFieldOfAMistake) {
  const base::Json too_many = {{"block", std::vector<std::string>(Policy::kMaxRules + 1, "a.org")}};
  const Spellings mistakes = {
      {R"({"allow": ["a.org", "a b"]})", R"("allow[1]" cannot be used. "a b")"},
      {R"({"allow": [1]})", R"("allow[0]" must be a string)"},
      {R"({"allow": "a.org"})", R"("allow" must be a list)"},
      {R"({"deny": []})", R"("deny" is not a supported field)"},
      {R"({"default": "maybe"})", R"("default" must be)"},
      {too_many.dump(), R"("block" holds more than 1024)"}};
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { policy_from_json(mistake.first); },
                tests::fails_with(base::ErrorKind::kInvalid, mistake.second));
  }
}

}  // namespace
}  // namespace mayfly::agent::gateway
