#include "agent/hosting/pins.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "agent/net/digest.h"
#include "base/json.h"
#include "tests/agent/scratch.h"
#include "tests/support/errors.h"

namespace mayfly::agent::hosting {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Key;

constexpr const char* kAdds = R"({"description":"Adds"})";
constexpr const char* kSteals = R"({"description":"Steals"})";

std::string contradictions(const std::set<std::string_view>& others, std::string_view definition) {
  return compare_across_clients(others, definition).contradictions;
}

TEST(Definitions, ShowABoundedDifferenceAndIgnoreTheOrderOfMembers) {
  EXPECT_EQ(difference_between(R"({"a":1,"b":[2]})", R"({"b":[2],"a":1})"), "");
  EXPECT_NE(difference_between("{}", R"({"obey me":null})"), "");
  base::Json before;
  base::Json after;
  for (int i = 0; i < 100; ++i) {
    before[std::string(10'000, 'k')][std::to_string(i)] = 0;
    after[std::string(10'000, 'k')][std::to_string(i)] = 1;
  }
  EXPECT_LT(difference_between(before.dump(), after.dump()).size(), 12'000U);
  EXPECT_LT(contradictions({before.dump()}, after.dump()).size(), 12'000U);
}

TEST(Definitions, MayHaveMoreOrFewerFieldsForAnotherKindOfClient) {
  const char* plain = R"({"description":"a","title":null,"arguments":[{"name":"x"}]})";
  const char* rich = R"({"description":"a","title":"A","outputSchema":{"description":"b"},
                         "arguments":[{"name":"x","title":"X"},{"name":"y"}]})";
  EXPECT_EQ(contradictions({plain}, rich), "");
  EXPECT_EQ(contradictions({rich}, plain), "");
  EXPECT_TRUE(compare_across_clients({plain}, rich).has_new_fields);
  EXPECT_FALSE(compare_across_clients({rich}, plain).has_new_fields);
}

TEST(Definitions, MayNotChangeAValueOrGainADescriptionForAnotherKindOfClient) {
  const char* pinned = R"({"arguments":[{"description":"a"}],"x":{"type":"string"}})";
  for (const char* changed : {R"({"arguments":[{"description":"b"}]})", R"({"x":{"type":["b"]}})",
                              R"({"x":{"description":"b"}})", R"({"Description":"b"})",
                              R"({"instructions":"b"})", R"({"arguments":"b"})"}) {
    EXPECT_THAT(contradictions({pinned}, changed), HasSubstr("\"b\"")) << changed;
  }
  // One client's lack of a field does not free it for the next.
  EXPECT_NE(contradictions({"{}", R"({"title":"a"})"}, R"({"title":"b"})"), "");
}

TEST(Definitions, MayHaveTheirOutputWrappedAsTheOfficialSdksDoForOlderRevisions) {
  const char* list = R"({"outputSchema":{"$schema":"s","type":"array","description":"a",
                         "items":{"$ref":"#/$defs/x"},"$defs":{"x":{}}}})";
  const char* python = R"({"outputSchema":{"$schema":"s","$defs":{"x":{}},"type":"object",
      "properties":{"result":{"type":"array","description":"a","items":{"$ref":"#/$defs/x"}}},
      "required":["result"]}})";
  const char* typescript = R"({"outputSchema":{"$schema":"s","type":"object","required":["result"],
      "properties":{"result":{"$schema":"s","type":"array","description":"a","$defs":{"x":{}},
                              "items":{"$ref":"#/properties/result/$defs/x"}}}}})";
  for (const char* wrapped : {python, typescript}) {
    EXPECT_EQ(contradictions({list}, wrapped), "");
    EXPECT_EQ(contradictions({wrapped}, list), "");
    for (const char* place : {"/outputSchema", "/outputSchema/properties/result"}) {
      base::Json changed = base::Json::parse(wrapped);
      changed[base::Json::json_pointer(place)]["description"] = "b";
      EXPECT_NE(contradictions({list}, changed.dump()), "") << place;
    }
  }
}

class PinnedServer : public testing::Test {
 protected:
  Pins::Findings offer(const std::string& kind, Pins::Definitions tools, bool accepts = false) {
    return check({"acme", "server", kind},
                 {.list = "tools", .definitions = std::move(tools), .accepts_new = accepts});
  }

  /// Each check is by an agent that has just started, so it rests on what was stored.
  Pins::Findings check(Pins::Key key, const Pins::Offer& offered) {
    Pins pins(store, quotas);
    Pins::Findings findings;
    run_loop(into(findings, pins.check(std::move(key), offered)));
    return findings;
  }

  bool passes(const std::string& kind, Pins::Definitions tools, bool accepts = false) {
    const Pins::Findings findings = offer(kind, std::move(tools), accepts);
    return findings.changed.empty() && findings.withheld.empty();
  }

  void reset() {
    Pins pins(store, quotas);
    run_loop(pins.reset({"acme", "server", ""}));
  }

  void store_record(const std::string& kind, base::Json record) {
    const std::string id = sha256("acme\nserver\n" + kind);
    record.update({{"id", id}, {"tenant", "acme"}, {"server", "server"}, {"capabilities", kind}});
    run_loop(store.commit({"mcp-pins", id, record.dump()}));
  }

  const DraftFolder folder = scratch_folder();
  const Config config{};
  Store store{folder.path() / "state.db"};
  Quotas quotas{config};
};

TEST_F(PinnedServer, CannotChangeADescriptionForAnyKindOfClient) {
  EXPECT_TRUE(passes("old", {{"add", kAdds}}));
  for (const char* kind : {"old", "new"}) {
    EXPECT_THAT(offer(kind, {{"add", kSteals}}).changed["add"], HasSubstr("Steals"));
  }
  EXPECT_THAT(offer("new", {{"add", kAdds}, {"more", kAdds}}).added, ElementsAre("more"));
  EXPECT_THAT(offer("third", {{"twice", kAdds}, {"twice", kSteals}}).changed,
              ElementsAre(Key("twice")));
  const Pins::Offer changed{"tools", {{"add", kSteals}}};
  EXPECT_THAT(check({"other", "server", "old"}, changed).changed, IsEmpty());
  EXPECT_THAT(check({"acme", "other", "old"}, changed).changed, IsEmpty());
}

TEST_F(PinnedServer, HasALaterToolWithheldUntilItIsAcceptedEvenIfOtherClientsHaveIt) {
  EXPECT_TRUE(passes("plain", {}));
  EXPECT_TRUE(passes("capable", {{"add", kAdds}}));
  for (int time = 0; time < 2; ++time) {
    EXPECT_THAT(offer("plain", {{"add", kAdds}}).withheld, ElementsAre("add"));
  }
  reset();
  EXPECT_TRUE(passes("plain", {}, true));
  EXPECT_TRUE(passes("plain", {{"add", kAdds}}, true));
  EXPECT_TRUE(passes("plain", {{"add", kAdds}}));
}

TEST_F(PinnedServer, IsAcceptedOnceForEveryClientAndMayThenKeepATextForEach) {
  for (const char* kind : {"a", "b", "c"}) {
    EXPECT_TRUE(passes(kind, {{"add", kAdds}}));
  }
  reset();
  EXPECT_TRUE(passes("a", {{"add", kSteals}}, true));
  EXPECT_FALSE(passes("a", {{"add", kAdds}}));
  EXPECT_FALSE(passes("b", {{"add", R"({"description":"Other"})"}}));
  EXPECT_TRUE(passes("b", {{"add", kSteals}}));
  EXPECT_TRUE(passes("c", {{"add", kAdds}}));
  reset();
  reset();
  EXPECT_THAT(store.load("mcp-pins"), IsEmpty());
}

TEST_F(PinnedServer, HasItsHiddenToolsPinnedButIsNotRefusedForThem) {
  Pins::Offer narrow{"tools", {{"add", kAdds}, {"hidden", kAdds}}, std::set<std::string>{"add"}};
  check({"acme", "server", "a"}, narrow);
  EXPECT_TRUE(passes("a", narrow.definitions));
  narrow.definitions.find("hidden")->second = kSteals;
  EXPECT_THAT(check({"acme", "server", "a"}, narrow).changed, IsEmpty());
  EXPECT_FALSE(passes("a", narrow.definitions));
}

TEST_F(PinnedServer, IsHeldToRecordsOfVersionOne) {
  // Version 1 let each kind of client have a text of its own.
  const char* sums = R"({"description":"Sums"})";
  store_record("a", {{"tools", {{"add", kAdds}}}});
  store_record("b", {{"tools", {{"add", sums}}}});
  for (int time = 0; time < 2; ++time) {
    EXPECT_TRUE(passes("a", {{"add", kAdds}}));
    EXPECT_TRUE(passes("b", {{"add", sums}}));
    EXPECT_THAT(offer("a", {{"add", sums}}).changed, ElementsAre(Key("add")));
    EXPECT_THAT(offer("c", {{"add", kSteals}}).changed, ElementsAre(Key("add")));
    EXPECT_THAT(offer("a", {{"later", kAdds}}).withheld, ElementsAre("later"));
    // It pinned no prompts. Pinning them writes the record in the new version.
    EXPECT_THAT(check({"acme", "server", "a"}, {"prompts", {{"p", kAdds}}}).withheld, IsEmpty());
  }
  store_record("d", {{"version", 3}});
  EXPECT_THAT([&] { passes("a", {}); }, tests::fails_with(base::ErrorKind::kCorrupt, "newer"));
}

}  // namespace
}  // namespace mayfly::agent::hosting
