#include <nlohmann/json.hpp>

#include "api/cli/top_screen.h"
#include "api/wire/times.h"
#include "tests/support/errors.h"

namespace mayfly::api::cli {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::Not;
using tests::fails_with;

base::Value measured(const std::string& id, double cpu_seconds, const std::string& labels = "") {
  const base::Json json = {{"id", id},
                           {"tenant", "acme"},
                           {"template", "base"},
                           {"status", "running"},
                           {"labels", labels},
                           {"cpu_seconds", cpu_seconds},
                           {"memory_bytes", 1024},
                           {"disk_bytes", 0},
                           {"sent_bytes", 0},
                           {"received_bytes", 0}};
  return base::Value::parse_json(json.dump(), "a sample");
}

TEST(Top, RanksByRecentUseAndNotByTheTotal) {
  const TopSample before{.sandboxes = {measured("sb-old", 100), measured("sb-busy", 1)}};
  const TopSample now{before.at + 2s,
                      {measured("sb-old", 100), measured("sb-busy", 2), measured("sb-new", 5)}};
  const std::vector<TopRow> rows = top_rows(now, before, read_top_order("CPU"));
  ASSERT_EQ(rows.size(), 3U);
  EXPECT_EQ(rows[0].sandbox["id"].string(), "sb-busy");
  EXPECT_EQ(rows[0].cpu_percent, 50);
  EXPECT_EQ(rows[1].cpu_percent, 0);
  EXPECT_EQ(rows[2].cpu_percent, std::nullopt);
}

TEST(Top, AFrameFitsTheTerminalAndCountsWhatItLeavesOut) {
  TopSample now;
  for (int i = 0; i < 100; ++i) {
    now.sandboxes.push_back(measured("sb-" + std::to_string(i), i));
  }
  const std::string frame = top_frame(now, {}, {read_top_order("cpu")}, 10);
  EXPECT_EQ(std::ranges::count(frame, '\n'), 9);
  EXPECT_THAT(frame, HasSubstr("Sandboxes: 100, running: 100, CPU: 0.0%, memory: 100 KiB"));
  EXPECT_THAT(frame, HasSubstr("sb-99"));
}

TEST(Top, LabelsCannotDriveTheTerminalOrForgeARow) {
  const TopSample now{.sandboxes = {measured("sb-1", 0, "a=\x1b]0;x\a\u009b2J\r\nsb-2 running")}};
  const TopView view{read_top_order("cpu")};
  for (const std::string& text : {top_table(now, view), top_frame(now, {}, view, 24)}) {
    EXPECT_THAT(text, HasSubstr(R"(a=\x1b]0;x\x07\x9b2J sb-2 running)"));
    EXPECT_THAT(text, Not(HasSubstr("\x1b]")));
  }
}

TEST(Times, AreReadInEachFormThatTheManualShows) {
  const auto read = [](std::string_view text) { return base::time_text(read_time(text, "it")); };
  EXPECT_EQ(read("2026-03-01"), "2026-03-01T00:00:00.000Z");
  EXPECT_EQ(read(" 2026-03-01 12:30 "), "2026-03-01T12:30:00.000Z");
  EXPECT_EQ(read("2026-03-01t12:30:05.25z"), "2026-03-01T12:30:05.250Z");
  EXPECT_EQ(read("2026-03-01T00:30:05.123456+01:00"), "2026-02-28T23:30:05.123Z");
  EXPECT_EQ(read("2026-03-01T00:30:05-05:30"), "2026-03-01T06:00:05.000Z");
  EXPECT_EQ(read("0001-01-01"), "1970-01-01T00:00:00.000Z");
  for (const char* bad : {"", "10m", "2026-02-30", "2026-3-1", "2026-03-01T24:00", "2026-03-01T",
                          "2026-03-01T12:30:05.", "2026-03-01T12:30+1", "2026-03-01T12:30Zx"}) {
    EXPECT_THAT([&] { read(bad); }, fails_with(base::ErrorKind::kInvalid, "it takes a time"))
        << bad;
  }
}

}  // namespace
}  // namespace mayfly::api::cli
