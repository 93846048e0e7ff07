// No test here opens a socket.
#include "agent/gateway/decision.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

namespace mayfly::agent::gateway {
namespace {

using Owner = ResolvedAddress::Owner;
using Texts = std::vector<std::string>;

std::vector<Rule> rules_from(const Texts& texts) {
  std::vector<Rule> rules;
  std::ranges::transform(texts, std::back_inserter(rules), Rule::parse);
  return rules;
}

struct Ruling {
  explicit Ruling(const Texts& allow, const Texts& block = {}, bool by_default = false)
      : policy{by_default, rules_from(allow), rules_from(block)} {}

  Decision on(const std::string& name, std::uint16_t port = 443) const {
    return decide(policy, host, {name, port});
  }

  Decision at(const std::string& name, const std::string& address, std::uint16_t port = 443,
              Owner owner = Owner::kOther) const {
    return decide(policy, host, {name, port}, {Address::parse(address).value(), owner});
  }

  Policy policy;
  HostRules host{.added_hosts = {{"db.example.net", Address::parse("10.0.0.7").value()}}};
};

testing::Matcher<Decision> is_allowed_by(const std::string& rule) {
  return testing::FieldsAre(true, rule, testing::_);
}

testing::Matcher<Decision> is_refused_by(const std::string& rule, const std::string& words = "") {
  return testing::FieldsAre(false, rule, testing::HasSubstr(words));
}

TEST(Decision, AllowsNothingWithoutARuleAndSaysWhatToAllow) {
  const Ruling none({});
  EXPECT_THAT(none.on("example.org", 22), is_refused_by("default", R"(allow "example.org:22")"));
  EXPECT_THAT(none.on("example.org", 0), is_refused_by("default", R"(allow "example.org")"));
  EXPECT_THAT(none.on("2600::1"), is_refused_by("default", R"(allow "[2600::1]:443")"));
  EXPECT_THAT(none.on("localhost", 81), is_refused_by("default", "host.mayfly.internal:81"));
}

TEST(Decision, TakesNoPortForTheWebWhenAllowingAndForAllWhenBlocking) {
  const Ruling ruling({"a.org", "*.b.org:*"}, {"bad.b.org"});
  EXPECT_THAT(ruling.on("a.org", 80), is_allowed_by("a.org"));
  EXPECT_THAT(ruling.on("a.org", 443), is_allowed_by("a.org"));
  EXPECT_THAT(ruling.on("a.org", 81), is_refused_by("default"));
  EXPECT_THAT(ruling.on("good.b.org", 22), is_allowed_by("*.b.org:*"));
  EXPECT_THAT(ruling.on("bad.b.org", 22), is_refused_by("bad.b.org", "the policy's"));
}

TEST(Decision, PutsTheOperatorsBlockAboveAll) {
  Ruling ruling({"a.org", "b.org", "db.example.net"}, {}, true);
  ruling.host.block = rules_from({"a.org", "11.0.0.0/8", "10.0.0.0/8"});
  EXPECT_THAT(ruling.on("a.org"), is_refused_by("a.org", "the operator's"));
  EXPECT_THAT(ruling.on("db.example.net"), is_refused_by("10.0.0.0/8"));
  for (const char* address : {"11.0.0.1", "::ffff:11.0.0.1", "64:ff9b::b00:1", "2002:b00:1::"}) {
    EXPECT_THAT(ruling.at("b.org", address), is_refused_by("11.0.0.0/8")) << address;
  }
  EXPECT_THAT(ruling.at("c.org", "64:ff9b::c00:1", 22), is_allowed_by("default"));
}

TEST(Decision, RefusesMetadataUnderEveryPolicyHoweverItIsSpelledOrResolved) {
  for (const char* text : {"169.254.169.254",
                           "169.254.170.2",
                           "0251.0376.0251.0376",
                           "0xa9fea9fe",
                           "2852039166",
                           "169.254.43518",
                           "::ffff:169.254.169.254",
                           "::169.254.169.254",
                           "::ffff:0:a9fe:a9fe",
                           "64:ff9b::a9fe:a9fe",
                           "64:ff9b:1::a9fe:a9fe",
                           "2002:a9fe:a9fe::1",
                           "2001::5601:5601",
                           "fe80::1",
                           "100.100.100.200",
                           "168.63.129.16",
                           "192.0.0.192",
                           "fd00:ec2::254",
                           "fd20:ce::254",
                           "0.0.0.0",
                           "0",
                           "::",
                           "224.0.0.1",
                           "ff02::1",
                           "255.255.255.255"}) {
    const Address address = Address::parse(text).value();
    Ruling ruling({"*:*", "0.0.0.0/0:*", "::/0:*", address.text(), "added.org"}, {}, true);
    ruling.host.added_hosts["added.org"] = address;
    const auto refused = is_refused_by("built-in", "no rule can allow");
    EXPECT_THAT(ruling.on(text), refused) << text;
    EXPECT_THAT(ruling.at("a.org", text), refused) << text;
    EXPECT_THAT(ruling.at("added.org", text), refused) << text;
  }
  for (const char* name : {"metadata.google.internal", "Metadata.", "instance-data.ec2.internal"}) {
    EXPECT_THAT(Ruling({name}, {}, true).on(name, 0), is_refused_by("built-in", "metadata"));
  }
}

TEST(Decision, ReachesAPrivateAddressOnlyByARuleThatNamesIt) {
  for (const char* text :
       {"127.0.0.1", "127.255.255.254", "10.1.2.3", "172.16.0.1", "172.31.255.255", "192.168.0.1",
        "100.64.0.1", "192.0.2.1", "198.19.0.1", "240.0.0.1", "::1", "fd12::1", "fec0::1", "100::1",
        "64:ff9b::a00:1", "2002:7f00:1::"}) {
    const std::string rule = Destination{text, 443}.text();
    Ruling ruling({"a.org:*", "*:*", "0.0.0.0/0:*", "0.0.0.0/1:*", "::/0:*"}, {}, true);
    const auto refused = is_refused_by("built-in", "allow \"" + rule + '"');
    EXPECT_THAT(ruling.on(text), refused);
    EXPECT_THAT(ruling.at("a.org", text), refused);

    ruling.policy.allow.push_back(Rule::parse(rule));
    EXPECT_THAT(ruling.at(text, text), is_allowed_by(rule));
    EXPECT_THAT(ruling.at("a.org", text), is_allowed_by("a.org:*"));
    EXPECT_THAT(ruling.at("a.org", text, 22), is_refused_by("built-in"));
  }
  EXPECT_THAT(Ruling({"10.0.0.0/8"}).on("10.1.2.3"), is_allowed_by("10.0.0.0/8"));
  EXPECT_THAT(Ruling({"10.0.0.0/7"}).on("10.1.2.3"), is_refused_by("built-in"));
}

TEST(Decision, TakesTheNeighboursOfPrivateRangesForPublic) {
  for (const char* text : {"9.255.255.255", "11.0.0.0", "172.15.255.255", "172.32.0.0", "128.0.0.0",
                           "100.63.255.255", "100.128.0.0", "169.255.0.0", "2600::1"}) {
    EXPECT_THAT(Ruling({}, {}, true).at(text, text, 22), is_allowed_by("default")) << text;
  }
}

TEST(Decision, ReachesTheHostsOwnAddressOnlyByNameAndTheAgentNever) {
  const Ruling wide({"a.org", "11.0.0.0/24"}, {}, true);
  EXPECT_THAT(wide.at("a.org", "11.0.0.1", 443, Owner::kHost), is_refused_by("built-in", "own"));
  EXPECT_THAT(wide.at("11.0.0.1", "11.0.0.1", 443, Owner::kHost), is_refused_by("built-in", "own"));
  const Ruling exact({"a.org", "11.0.0.1", "host.mayfly.internal:*", "127.0.0.1:*"});
  EXPECT_THAT(exact.at("a.org", "11.0.0.1", 443, Owner::kHost), is_allowed_by("a.org"));
  for (const char* name : {"a.org", "host.mayfly.internal", "127.0.0.1"}) {
    EXPECT_THAT(exact.at(name, "127.0.0.1", 443, Owner::kAgent), is_refused_by("built-in", "API"));
  }
}

TEST(Decision, ReachesAnAddedHostOnlyByItsName) {
  const Ruling wide({"*:*", "10.0.0.7:*", "127.0.0.1:*"}, {}, true);
  for (const char* name : {"host.mayfly.internal", "db.example.net", "localhost"}) {
    EXPECT_THAT(wide.on(name), is_refused_by("default")) << name;
    EXPECT_THAT(wide.on(name, 0), is_refused_by("default")) << name;
  }
  const Ruling named({"host.mayfly.internal:81", "*.example.net"});
  EXPECT_TRUE(named.at("host.mayfly.internal", "127.0.0.1", 81, Owner::kHost).allowed);
  EXPECT_FALSE(named.at("host.mayfly.internal", "127.0.0.1", 82, Owner::kHost).allowed);
  EXPECT_THAT(named.at("db.example.net", "10.0.0.7"), is_allowed_by("*.example.net"));
  EXPECT_THAT(named.at("db.example.net", "10.0.0.8"), is_refused_by("built-in"));
  EXPECT_THAT(named.at("other.example.net", "10.0.0.7"), is_refused_by("built-in"));
}

TEST(Decision, LetsANameBeLookedUpOnlyIfSomePortOfItIsOpen) {
  EXPECT_FALSE(Ruling({"0.0.0.0/0:*"}).on("a.org", 0).allowed);
  EXPECT_TRUE(Ruling({"a.org"}, {"a.org:443"}).on("a.org", 0).allowed);
  EXPECT_FALSE(Ruling({"a.org"}, {"a.org:443", "*:80"}).on("a.org", 0).allowed);
  EXPECT_TRUE(Ruling({}, {"*:1-9", "*:10-65534"}, true).on("a.org", 0).allowed);
  EXPECT_FALSE(Ruling({}, {"*:1-9", "*:10-65535"}, true).on("a.org", 0).allowed);
}

TEST(Decision, HoldsAConnectionToTheHostThatItWasMadeTo) {
  const Ruling ruling({"*", "11.0.0.1"}, {"bad.org", "12.0.0.0/8"});
  const auto may_present = [&](const std::string& host, std::string_view presented) {
    return decide_presented(ruling.policy, ruling.host, {host, 443}, presented).allowed;
  };
  EXPECT_TRUE(may_present("a.org", "A.org."));
  for (const char* other : {"b.org", "x.a.org", "11.0.0.1", "", "a.org b.org"}) {
    EXPECT_FALSE(may_present("a.org", other)) << other;
  }
  EXPECT_TRUE(may_present("11.0.0.1", "a.org"));
  EXPECT_TRUE(may_present("11.0.0.1", "11.0.0.1"));
  for (const char* other : {"BAD.org.", "0xc000001", "metadata.google.internal", "a b"}) {
    EXPECT_FALSE(may_present("11.0.0.1", other)) << other;
  }
}

/// The model's world is so small that each pattern can simply list what it covers.
struct ModelRule {
  std::string text;
  std::set<std::string> hosts;
  /// Empty if the rule gives none.
  std::set<int> ports;
};

const Texts kModelNames = {"a.org", "x.a.org", "y.x.a.org", "xa.org"};
const Texts kModelAddresses = {"11.0.0.1", "11.0.1.1", "10.0.0.1", "169.254.169.254"};
/// 9 stands for all the ports that no rule mentions.
const std::set<int> kModelPorts = {9, 79, 80, 81, 443};

std::vector<ModelRule> some_model_rules(int most) {
  static const std::vector<ModelRule> kHosts = {
      {"a.org", {"a.org"}},
      {"x.a.org", {"x.a.org"}},
      {"*.a.org", {"x.a.org", "y.x.a.org"}},
      {"*", {kModelNames.begin(), kModelNames.end()}},
      {"11.0.0.0/24", {"11.0.0.1"}},
      {"10.0.0.0/8", {"10.0.0.1"}},
      {"169.254.169.254", {"169.254.169.254"}},
      {"0.0.0.0/0", {kModelAddresses.begin(), kModelAddresses.end()}}};
  static const std::vector<ModelRule> kPorts = {{"", {}, {}},
                                                {":80", {}, {80}},
                                                {":443", {}, {443}},
                                                {":79-80", {}, {79, 80}},
                                                {":80-81", {}, {80, 81}},
                                                {":*", {}, kModelPorts}};
  std::vector<ModelRule> rules(*rc::gen::resize(100, rc::gen::inRange(0, most + 1)));
  for (ModelRule& rule : rules) {
    const ModelRule& hosts = kHosts[*rc::gen::resize(100, rc::gen::inRange(0UL, kHosts.size()))];
    const ModelRule& ports = kPorts[*rc::gen::resize(100, rc::gen::inRange(0UL, kPorts.size()))];
    rule = {hosts.text + ports.text, hosts.hosts, ports.ports};
  }
  return rules;
}

struct PolicyModel {
  bool by_default = *rc::gen::element(false, false, true);
  std::vector<ModelRule> allow = some_model_rules(6);
  std::vector<ModelRule> block = some_model_rules(3);

  bool blocks(const std::string& host, int port) const {
    return host == "169.254.169.254" || std::ranges::any_of(block, [&](const ModelRule& rule) {
             return rule.hosts.contains(host) && (rule.ports.empty() || rule.ports.contains(port));
           });
  }

  bool allows(const std::string& host, int port) const {
    const bool is_private = host == "10.0.0.1";
    const auto grants = [&](const ModelRule& rule) {
      return rule.hosts.contains(host) && !(is_private && rule.text.starts_with("0.")) &&
             (rule.ports.empty() ? port == 80 || port == 443 : rule.ports.contains(port));
    };
    return !blocks(host, port) &&
           ((by_default && !is_private) || std::ranges::any_of(allow, grants));
  }

  Ruling ruling() const {
    Ruling real({}, {}, by_default);
    for (const ModelRule& rule : allow) {
      real.policy.allow.push_back(Rule::parse(rule.text));
    }
    for (const ModelRule& rule : block) {
      (*rc::gen::arbitrary<bool>() ? real.policy.block : real.host.block)
          .push_back(Rule::parse(rule.text));
    }
    return real;
  }
};

TEST(Decision, AgreesWithAModelOnEveryDestination) {
  EXPECT_TRUE(rc::check([] {
    const PolicyModel model;
    const Ruling ruling = model.ruling();
    for (const std::string& name : kModelNames) {
      bool at_any_port = false;
      for (const int port : kModelPorts) {
        const bool by_name = model.allows(name, port);
        at_any_port = at_any_port || by_name;
        RC_ASSERT(ruling.on(name, port).allowed == by_name);
        for (const std::string& address : kModelAddresses) {
          const bool by_address = model.allows(address, port);
          const bool may_dial = address == "10.0.0.1" ? by_address : !model.blocks(address, port);
          RC_ASSERT(ruling.at(name, address, port).allowed == (by_name && may_dial));
          RC_ASSERT(ruling.at(address, address, port).allowed == by_address);
        }
      }
      RC_ASSERT(ruling.on(name, 0).allowed == at_any_port);
    }
  }));
}

TEST(Decision, AdvisesOnlyRulesThatHelp) {
  EXPECT_TRUE(rc::check([] {
    Ruling ruling = PolicyModel().ruling();
    const std::string name = *rc::gen::elementOf(kModelNames);
    const std::string address = *rc::gen::elementOf(kModelAddresses);
    const int port = *rc::gen::element(9, 80, 443);
    const std::string_view lead = "allow \"";
    // One for the name and one for its address, at most.
    for (int advice = 0; advice < 2; ++advice) {
      const std::string reason = ruling.at(name, address, port).reason;
      if (const std::size_t start = reason.find(lead); start != reason.npos) {
        const std::string rest = reason.substr(start + lead.size());
        ruling.policy.allow.push_back(Rule::parse(rest.substr(0, rest.find('"'))));
      }
    }
    const Decision last = ruling.at(name, address, port);
    RC_ASSERT(last.allowed || last.reason.contains("is blocked") ||
              last.reason.contains("no rule can"));
  }));
}

}  // namespace
}  // namespace mayfly::agent::gateway
