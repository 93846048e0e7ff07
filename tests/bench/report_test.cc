#include "bench/report.h"

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "api/cli/bench/statistics.h"
#include "bench/rounds.h"
#include "bench/waiting.h"

namespace mayfly::bench {
namespace {

using base::Json;
using testing::ElementsAre;
using testing::HasSubstr;

void add_all(Results& results, const std::string& series, const std::vector<double>& values) {
  for (const double value : values) {
    results.add(series, {value});
  }
}

TEST(Statistics, PercentilesGoByNearestRank) {
  std::vector<double> samples;
  for (int value = 200; value > 0; --value) {
    samples.push_back(value);
  }
  EXPECT_EQ(api::cli::percentile(samples, 0.5), 100);
  EXPECT_EQ(api::cli::percentile(samples, 0.99), 198);
  EXPECT_EQ(api::cli::percentile({3, 1, 2}, 0.99), 3);
  EXPECT_EQ(api::cli::percentile({7}, 0), 7);
}

TEST(Statistics, SpreadIsTheMiddleHalfOverTheMedianAndIgnoresAnOutlier) {
  EXPECT_DOUBLE_EQ(api::cli::spread({8, 9, 10, 12, 1000}), 0.3);
  EXPECT_EQ(api::cli::spread({0}), 0);
}

TEST(Results, ARatioIsOfMediansAndLiesInItsInterval) {
  Results results;
  add_all(results, "ours", {4, 5, 6, 5, 90});
  add_all(results, "theirs", {19, 20, 21, 22, 18});
  results.compare("ours", "theirs");
  results.judge_tail("ours");
  const Json ratios = results.json()["ratios"];
  EXPECT_EQ(ratios[0]["name"], "ours / theirs");
  EXPECT_EQ(ratios[0]["value"], 0.25);
  EXPECT_LT(ratios[0]["interval"][0], 0.25);
  EXPECT_GT(ratios[0]["interval"][1], 0.25);
  EXPECT_EQ(ratios[1]["value"], 18);
}

TEST(Results, AValueOnTheLimitMeetsAllTargetsButUnder) {
  Results results;
  add_all(results, "ours", {1});
  add_all(results, "theirs", {2});
  for (const Target target : {at_most(0.5), at_least(0.5), under(0.5), at_most(0.4), at_least(1)}) {
    results.compare("ours", "theirs", target);
  }
  const Json json = results.json();
  std::vector<bool> met;
  for (const Json& ratio : json["ratios"]) {
    met.push_back(ratio["target"]["met"]);
    EXPECT_FALSE(ratio.contains("interval"));
  }
  EXPECT_THAT(met, ElementsAre(true, true, false, false, false));
}

TEST(Results, HasNoRatioToASeriesThatWasNotMeasured) {
  Results results;
  add_all(results, "ours", {1});
  results.compare("ours", "theirs, jailed", at_most(1));
  EXPECT_TRUE(results.json()["ratios"].empty());
}

TEST(Results, SharesAddUpToOneAndCountsComeFromTheSamplesThatHaveThem) {
  Sample split{.value = 30, .phases = {{"rest", 30}}, .counts = {{"vm_exits", 7}}};
  split_phase(split, "rest", {{"load", 4}});
  Results results;
  results.add("ours", split);
  results.add("ours", {.value = 10, .phases = {{"load", 6}, {"rest", 4}}});
  const Json series = results.json()["series"][0];
  EXPECT_EQ(series["phases"], Json::parse(R"([{"name": "load", "p50": 4, "share": 0.25},
                                              {"name": "rest", "p50": 4, "share": 0.75}])"));
  EXPECT_EQ(series["counts"], Json({{"vm_exits", 7}}));
}

TEST(Rounds, LeaveOutTheWarmUpAndChangeWhoGoesFirst) {
  std::string order;
  const auto contender = [&](const std::string& name) {
    return Contender{name, [&, name] { return Sample{double((order += name).size())}; }};
  };
  Results results;
  interleave({contender("a"), contender("b")}, 2, [&] { order += "."; }, results);
  EXPECT_EQ(order, ".a.b.a.b.b.a");
  EXPECT_THAT(results.find("a")->values(), ElementsAre(6, 12));
}

TEST(Report, SaysWhatWasMissedAndWhatFailed) {
  Results results;
  add_all(results, "ours", {3});
  add_all(results, "theirs", {4});
  results.compare("ours", "theirs", at_most(0.5));
  Json part = results.json();
  part.update({{"host", "emulated"}, {"seconds", 1}, {"error", "the guest hung up"}});
  const std::string text = report_text({{"machine", {{"cpus", 2}}}, {"parts", {part}}});
  EXPECT_THAT(text, HasSubstr("Host: emulated"));
  EXPECT_THAT(text, HasSubstr("ours / theirs: 0.75; at most 0.5: MISSED"));
  EXPECT_THAT(text, HasSubstr("It failed: the guest hung up"));
}

}  // namespace
}  // namespace mayfly::bench
