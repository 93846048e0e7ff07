#include "agent/config/config.h"

#include "agent/config/settings.h"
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
  const Settings fleet = {{"etcd", "http://127.0.0.1:1"},
                          {"s3", "http://127.0.0.1:2/bucket"},
                          {"s3-region", "here"},
                          {"advertise", "http://127.0.0.1:3"},
                          {"host-name", "one"},
                          {"host-lease-seconds", "5"},
                          {"fleet-ca-file", "/ca.pem"},
                          {"etcd-certificate", "/ours.pem"},
                          {"AWS_ACCESS_KEY_ID", "id"},
                          {"AWS_SECRET_ACCESS_KEY", "secret"},
                          {"MAYFLY_FLEET_KEY", std::string(32, 'k')}};
  EXPECT_EQ(read_fleet_config(fleet).value().ca_file, "/ca.pem");
  EXPECT_EQ(read_fleet_config(fleet).value().etcd_certificate, "/ours.pem");
  for (const Setting& setting : all_settings()) {
    const std::string& key = setting.key;
    if (key == "listen" || key == "state-dir" || key.ends_with("-ca-file") ||
        key == "etcd-certificate") {
      continue;
    }
    if (fleet.contains(key)) {
      Settings wrong = fleet;
      wrong[key] = "a b";
      EXPECT_THAT([&] { read_fleet_config(wrong); }, fails_with(ErrorKind::kInvalid, key));
    } else {
      EXPECT_THAT([&] { make_config({{key, "-1"}}); }, fails_with(ErrorKind::kInvalid, key));
    }
  }
}

TEST(Config, HasEverySettingInTheManual) {
  std::string manual;
  for (const char* page : {"cli.md", "fleet.md", "network.md"}) {
    manual += base::read_file(Path(SOURCE_DIR) / "docs" / page, base::kMiB);
  }
  const auto is_listed = [&](const std::string& name) {
    return manual.contains("`" + name + "`") || manual.contains("`--" + name + "`");
  };
  for (const Setting& setting : all_settings()) {
    EXPECT_TRUE(is_listed(setting.key)) << setting.key;
    EXPECT_TRUE(!setting.variable || is_listed(setting.variable)) << setting.variable;
  }
  for (FleetConfig fleet; const Setting& secret : fleet_secrets(fleet)) {
    EXPECT_TRUE(is_listed(secret.key)) << secret.key;
  }
}

TEST(Config, ShowsAFieldsDefaultInTheUnitOfItsSetting) {
  const auto help_of = [](std::string_view key) {
    return std::ranges::find(all_settings(), key, &Setting::key)->help_text();
  };
  EXPECT_THAT(help_of("cache-mib"), testing::EndsWith("(16384)"));
  EXPECT_THAT(help_of("host-lease-seconds"), testing::EndsWith("(10)"));
  EXPECT_THAT(help_of("accel"), testing::EndsWith("(auto)"));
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

TEST(Config, ReadsTheNetworksSettings) {
  const Config config = config_from(R"(
      allow = ["A.example.org.", " https://b.example.org/ "]
      block = "10.0.0.0/8"
      add_host = ["DB.example.org = 127.0.0.1", "six.example.org=::1"]
      dns = "127.0.0.53"
      egress-ca-file = "/etc/our ca.pem"
      egress-connections = 3
      egress-connections-per-second = 4
      egress-sent-mib = 5
      preview-domain = "*.Preview.example.org."
      preview-all-ports = true)");
  using gateway::Rule;
  using testing::ElementsAre;
  EXPECT_THAT(config.default_policy.allow,
              ElementsAre(Rule::parse("a.example.org"), Rule::parse("b.example.org:443")));
  EXPECT_THAT(config.gateway.host_rules.block, ElementsAre(Rule::parse("10.0.0.0/8")));
  EXPECT_THAT(config.gateway.host_rules.added_hosts,
              ElementsAre(testing::Pair("db.example.org", *Address::parse("127.0.0.1")),
                          testing::Pair("six.example.org", *Address::parse("::1"))));
  EXPECT_EQ(config.dns, "127.0.0.53:53");
  EXPECT_EQ(config.egress_ca_file, "/etc/our ca.pem");
  EXPECT_THAT(config.gateway.limits, testing::FieldsAre(3U, 4U, 5 * base::kMiB));
  EXPECT_EQ(config.preview_domain, "preview.example.org");
  EXPECT_TRUE(config.preview_all_ports);
}

TEST(Config, TakesAListThatIsEmptyOrHasAnItemOnEachLine) {
  EXPECT_FALSE(config_from("allow = []").default_policy.allows_anything());
  EXPECT_EQ(make_config({{"block", "a.org\r\n\r\n  b.org \n"}}).gateway.host_rules.block.size(),
            2U);
}

TEST(Config, RefusesAMistakeInTheNetworksSettings) {
  const Settings mistakes = {{"block = ['a.org', 'a.org/x']", R"(block: "a.org/x" is not a rule)"},
                             {"allow = ['a.org', 443]", "a list of strings"},
                             {"dns = ['127.0.0.1']", "must be a string"},
                             {"dns = 'ns.example.org:53'", "an IP address and a port"},
                             {"add-host = 'a.org'", "NAME=IP"},
                             {"add-host = 'a.org=127.0.0.1:80'", "NAME=IP"},
                             {"add-host = '127.0.0.1=a.org'", "NAME=IP"},
                             {"add-host = ['a.org=::1', 'A.org=127.0.0.1']", "two addresses"},
                             {"preview-domain = 'example.org:8080'", "no port"}};
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { config_from(mistake.first); },
                fails_with(ErrorKind::kInvalid, mistake.second));
  }
}

TEST(Config, KeepsTheDefaultTimeoutUnderTheLongest) {
  EXPECT_EQ(config_from("max-timeout-seconds = 5").limits.timeout, 5s);
  EXPECT_THAT([] { config_from("max-timeout-seconds = 5\ntimeout-seconds = 6"); },
              fails_with(ErrorKind::kInvalid, "more than max-timeout-seconds"));
}

}  // namespace
}  // namespace mayfly::agent
