#include "agent/gateway/dns.h"

#include <map>

#include <nlohmann/json.hpp>

#include "agent/gateway/address_ranges.h"
#include "agent/gateway/fake_ips.h"
#include "tests/support/errors.h"

namespace mayfly::agent::gateway {
namespace {

using namespace std::string_literals;

std::string dns_query(const std::vector<std::string>& labels, char type = 1) {
  std::string packet = "\x12\x34\1\0\0\1\0\0\0\0\0\0"s;
  for (const std::string& label : labels) {
    packet += static_cast<char>(label.size()) + label;
  }
  return packet + "\0\0"s + type + "\0\1"s;
}

TEST(Dns, AnswersInTheLetterCaseOfTheQuestionAndDropsWhatFollowsIt) {
  std::string query = dns_query({"Ex", "oRg"}) + "\0\0\x29\x10\0\0\0\0\0\0\0"s;
  query[11] = 1;
  const Question question = read_question(query).value();
  EXPECT_EQ(question.name, "ex.org");
  EXPECT_EQ(answer(question, Address::parse("198.18.1.2").value()),
            "\x12\x34\x85\x80\0\1\0\1\0\0\0\0\2Ex\3oRg\0\0\1\0\1"
            "\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4\xc6\x12\1\2"s);
  EXPECT_EQ(deny(question), "\x12\x34\x85\x83\0\1\0\0\0\0\0\0\2Ex\3oRg\0\0\1\0\1"s);
}

TEST(Dns, SaysThatAnAllowedNameHasNoRecordOfAnyOtherType) {
  for (const char type : {'\x1c', '\x10', '\x0f', '\xff'}) {
    const std::string query = dns_query({"ex", "org"}, type);
    EXPECT_EQ(answer(read_question(query).value(), Address::from_v4(1)),
              "\x12\x34\x85\x80" + query.substr(4));
  }
}

TEST(Dns, TakesNoOtherBytesForAName) {
  const std::vector<std::vector<std::string>> names = {
      {},     {"ex.org"}, {"ex", "org."}, {" ex", "org"}, {"ex\0"s, "org"}, {"10", "0", "0", "1"},
      {"::1"}};
  for (const auto& labels : names) {
    EXPECT_EQ(read_question(dns_query(labels)).value().name, "") << testing::PrintToString(labels);
  }
}

TEST(Dns, IgnoresWhatIsNotOneWholeQuestion) {
  const std::string query = dns_query({"ex", "org"});
  for (std::size_t size = 0; size < query.size(); ++size) {
    EXPECT_FALSE(read_question(query.substr(0, size))) << size;
  }
  // A response, an update, no question, two of them, and a pointer.
  for (const auto& [offset, byte] :
       {std::pair(2, '\x81'), {2, '\x28'}, {5, '\0'}, {5, '\2'}, {12, '\xc0'}}) {
    std::string changed = query + std::string(300, '\0');
    changed[offset] = byte;
    EXPECT_FALSE(read_question(changed)) << offset;
  }
  const std::string label(63, 'x');
  EXPECT_EQ(read_question(dns_query({label, label, label, label.substr(2)})).value().name.size(),
            253U);
  EXPECT_FALSE(read_question(dns_query({label, label, label, label.substr(1)})));
}

FakeIps fake_ips_from(const std::string& json) {
  return FakeIps::read(base::Value::parse_json(json, "the names"));
}

TEST(FakeIps, GiveEachNameAnAddressOfItsOwnThatSurvivesBeingStored) {
  FakeIps names;
  std::map<Address, std::string> given;
  // So many that some of their hashes collide.
  for (std::size_t i = 0; i < FakeIps::kMaxNames; ++i) {
    const std::string name = fmt::format("n{}.example.org", i);
    given[names.address_for(name)] = name;
  }
  EXPECT_EQ(given.size(), FakeIps::kMaxNames);
  FakeIps restored = fake_ips_from(base::to_json_text(names.to_json()));
  EXPECT_EQ(restored.to_json(), names.to_json());
  for (const auto& [address, name] : given) {
    EXPECT_TRUE(FakeIps::is_in_range(address));
    EXPECT_EQ(restored.name_at(address), name);
    EXPECT_EQ(restored.address_for(name), address);
  }
}

TEST(FakeIps, ForgetTheNameThatWasAskedForLongestAgo) {
  FakeIps names;
  const Address busy = names.address_for("busy.org");
  const Address idle = names.address_for("idle.org");
  for (std::size_t i = 0; i < FakeIps::kMaxNames - 1; ++i) {
    names.address_for("busy.org");
    names.address_for(fmt::format("n{}.org", i));
  }
  EXPECT_EQ(names.name_at(busy), "busy.org");
  EXPECT_EQ(names.name_at(idle), std::nullopt);
  EXPECT_FALSE(names.knows("idle.org"));
  EXPECT_EQ(names.to_json().size(), FakeIps::kMaxNames);
}

TEST(FakeIps, ArePublicAndOneThatAStoredGuestRemembersStillLeadsToItsName) {
  const std::string record = R"([{"address":"198.19.1.2","name":"a.org"}])";
  FakeIps names = fake_ips_from(record);
  const Address given = names.address_for("a.org");
  EXPECT_EQ(given.text(), "28.155.1.2");
  EXPECT_EQ(names.name_at(given), "a.org");
  EXPECT_EQ(names.name_at(Address::parse("198.19.1.2").value()), "a.org");
  EXPECT_EQ(names.to_json(), base::Json::parse(record));
  EXPECT_EQ(classify(names.address_for("b.org")).kind, AddressClass::Kind::kPublic);
}

TEST(FakeIps, RefuseADamagedRecord) {
  for (const char* second : {R"({"name": "a.org", "address": "198.18.0.2"})",
                             R"({"name": "B.org", "address": "198.18.0.2"})",
                             R"({"name": "b.org", "address": "198.18.0.1"})",
                             R"({"name": "b.org", "address": "198.20.0.0"})"}) {
    const std::string json = R"([{"name": "a.org", "address": "198.18.0.1"}, )"s + second + "]";
    EXPECT_THAT([&] { fake_ips_from(json); }, tests::fails_with(base::ErrorKind::kInvalid, "[1]"));
  }
}

}  // namespace
}  // namespace mayfly::agent::gateway
