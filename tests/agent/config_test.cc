#include "agent/config/config.h"

#include "base/file.h"
#include "base/random.h"
#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using tests::fails_with;

Config config_from(std::string_view text) {
  const DraftFolder folder(Path(testing::TempDir()) / base::random_hex(8));
  base::replace_file(folder.path() / "config.toml", text);
  return make_config(read_config_file(folder.path() / "config.toml"));
}

TEST(Config, ReadsAFileAsPeopleSaveIt) {
  const Config config = config_from(
      "\xEF\xBB\xBF# notes\r\nAccel = \" Emulated \"\r\n\r\n  timeout_seconds = 7\r\n"
      "max-output-bytes = \"100\"\r\nstate-dir = '/srv/my state'");
  EXPECT_EQ(config.accel, Accel::kEmulated);
  EXPECT_EQ(config.limits.timeout, 7s);
  EXPECT_EQ(config.limits.output_bytes, 100U);
  EXPECT_EQ(config.state_dir, "/srv/my state");
}

TEST(Config, GivesEverySettingAMeaning) {
  for (const Setting& setting : all_settings()) {
    const std::string key = setting.key;
    if (key != "listen" && key != "state-dir") {
      EXPECT_THAT([&] { make_config({{key, "-1"}}); }, fails_with(ErrorKind::kInvalid, key));
    }
  }
}

TEST(Config, SkipsTheJailOnlyWhenToldTo) {
  EXPECT_FALSE(config_from("").dangerously_skip_jail);
  EXPECT_FALSE(config_from("dangerously-skip-jail = false").dangerously_skip_jail);
  EXPECT_TRUE(config_from("dangerously-skip-jail = true").dangerously_skip_jail);
}

TEST(Config, NamesTheLineOfAMistake) {
  EXPECT_THAT([] { config_from("\nlisen = 'x'"); },
              fails_with(ErrorKind::kInvalid, R"(line 2: "lisen" is not a setting)"));
  EXPECT_THAT([] { config_from("\n\naccel = kvm"); }, fails_with(ErrorKind::kInvalid, "line 3"));
  EXPECT_THAT([] { config_from("accel = 1.5"); }, fails_with(ErrorKind::kInvalid, "a string"));
  EXPECT_THAT([] { config_from("memory-mib = 512\nmemory_mib = 1024"); },
              fails_with(ErrorKind::kInvalid, "set twice"));
}

TEST(Config, GivesATenantItsOwnAllowancesOnTopOfEveryones) {
  const Config config = config_from(
      "tenant-sandboxes = 5\ntenant-stored-mib = 7\n"
      "[tenants.Acme]\nsandboxes = 0\nMemory_MiB = 512\n[tenants.z]\nrequests-per-second = 3");
  EXPECT_EQ(config.allowance_of("acme").sandboxes, 0U);
  EXPECT_EQ(config.allowance_of("acme").memory_bytes, 512 * base::kMiB);
  EXPECT_EQ(config.allowance_of("acme").stored_bytes, 7 * base::kMiB);
  EXPECT_EQ(config.allowance_of("z").requests_per_second, 3U);
  EXPECT_EQ(config.allowance_of("other").sandboxes, 5U);
  EXPECT_EQ(config.allowance_of("other").requests_per_second, 1000U);
}

TEST(Config, RefusesAMistakeInATenantsTable) {
  EXPECT_THAT([] { config_from("[tenants.a]\nlisten = 'x'"); },
              fails_with(ErrorKind::kInvalid, R"(line 2: "listen" is not a setting)"));
  EXPECT_THAT([] { config_from("[tenants]\nsandboxes = 1"); },
              fails_with(ErrorKind::kInvalid, "a table for each tenant"));
  EXPECT_THAT([] { config_from("[tenants.a]\nrequests-per-second = 0"); },
              fails_with(ErrorKind::kInvalid, "from 1 to"));
  EXPECT_THAT([] { config_from("[tenants.a]\nsandboxes = 1\n[tenants.A]\nsandboxes = 2"); },
              fails_with(ErrorKind::kInvalid, "set twice"));
}

TEST(Config, KeepsTheDefaultTimeoutUnderTheLongest) {
  EXPECT_EQ(config_from("max-timeout-seconds = 5").limits.timeout, 5s);
  EXPECT_THAT([] { config_from("max-timeout-seconds = 5\ntimeout-seconds = 6"); },
              fails_with(ErrorKind::kInvalid, "more than max-timeout-seconds"));
}

}  // namespace
}  // namespace mayfly::agent
