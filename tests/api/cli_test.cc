#include <cstdlib>
#include <map>

#include <nlohmann/json.hpp>

#include "agent/gateway/decision.h"
#include "api/cli/arguments.h"
#include "api/cli/client.h"
#include "api/cli/network.h"
#include "api/cli/output.h"
#include "api/cli/uploads.h"
#include "base/file.h"
#include "base/process.h"
#include "base/random.h"
#include "tests/support/errors.h"

namespace mayfly::api::cli {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::UnorderedElementsAre;

class Folders : public testing::Test {
 protected:
  void write(const fs::path& name, std::string_view content) const {
    create_directories((root / name).parent_path());
    base::replace_file(root / name, content);
  }

  std::vector<std::string> guest_paths(const std::string& argument,
                                       const std::vector<std::string>& exclude = {}) const {
    std::vector<std::string> paths;
    const std::string whole = root / argument;
    for (const Upload& upload : find_uploads({whole}, exclude)) {
      paths.push_back(upload.guest);
    }
    return paths;
  }

  const agent::DraftFolder folder{fs::path(testing::TempDir()) / base::random_hex(8)};
  const fs::path& root = folder.path();
};

TEST_F(Folders, PutNamesFilesAsCpWould) {
  write("at 12:30.csv", "");
  EXPECT_THAT(guest_paths("at 12:30.csv"), ElementsAre("at 12:30.csv"));
  EXPECT_THAT(guest_paths("at 12:30.csv:in.csv"), ElementsAre("in.csv"));
  EXPECT_THAT(guest_paths("at 12:30.csv:/data/"), ElementsAre("/data/at 12:30.csv"));
}

TEST_F(Folders, PutCopiesAFolderWithoutFollowingItsLinks) {
  write("data/a", "");
  write("data/deep/b", "");
  write("secret", "");
  fs::create_symlink("../secret", root / "data/link");
  EXPECT_THAT(guest_paths("data/"), UnorderedElementsAre("data/a", "data/deep/b"));
  EXPECT_THAT(guest_paths("data/."), UnorderedElementsAre("a", "deep/b"));
  EXPECT_THAT(guest_paths("data:/srv"), UnorderedElementsAre("/srv/a", "/srv/deep/b"));
}

TEST_F(Folders, PutLeavesOutWhatIsExcluded) {
  for (const char* name : {"app/.env", "app/a.py", "app/lib/.env", "app/node_modules/m/i.js"}) {
    write(name, "");
  }
  EXPECT_THAT(guest_paths("app", {".env", "node_modules/"}), ElementsAre("app/a.py"));
}

TEST(Variables, TakeTheCallersValueWhenTheyHaveNone) {
  ::setenv("MAYFLY_TEST_SET", " a=b\n", 1);
  ::setenv("MAYFLY_TEST_EMPTY", "", 1);
  const std::map<std::string, std::string> expected = {
      {"MAYFLY_TEST_SET", " a=b\n"}, {"MAYFLY_TEST_EMPTY", ""}, {"A", "1"}, {"PATH", ""}};
  EXPECT_EQ(read_variables({"MAYFLY_TEST_SET", "MAYFLY_TEST_EMPTY", "A=1", "PATH="}), expected);
  EXPECT_THAT([] { read_variables({"MAYFLY_TEST_UNSET"}); },
              tests::fails_with(base::ErrorKind::kInvalid, "MAYFLY_TEST_UNSET, which is unset"));
  EXPECT_THAT([] { read_variables({"A=\xff"}); },
              tests::fails_with(base::ErrorKind::kInvalid, "A is not UTF-8"));
}

TEST_F(Folders, PutNamesAMissingFile) {
  EXPECT_THAT([&] { guest_paths("absent.csv:in.csv"); },
              tests::fails_with(base::ErrorKind::kNotFound, "absent.csv: no such file"));
}

TEST(Arguments, ReadsTimesAsPeopleWriteThem) {
  EXPECT_EQ(read_seconds("90", "--ttl"), 90);
  EXPECT_EQ(read_seconds(" 10 M\r\n", "--ttl"), 600);
  EXPECT_EQ(read_seconds("1h30m", "--ttl"), 5400);
  EXPECT_EQ(read_seconds("7d", "--ttl"), 604800);
  for (const char* bad : {"", "-1", "1.5h", "10ms", "h", "99999999999"}) {
    EXPECT_THAT([&] { read_seconds(bad, "--ttl"); },
                tests::fails_with(base::ErrorKind::kInvalid, "--ttl takes a time"))
        << bad;
  }
}

TEST(Arguments, StayTextInTheShell) {
  base::Pipe output = base::make_pipe();
  const std::string line =
      shell_line({"printf", "<%s>", "", "it's", "$HOME `id`", "*", "a\nb", "\\", "; exit 1"});
  base::Process shell({.argv = {"bash", "-c", line}, .descriptors = {-1, output.writer.get()}});
  output.writer = {};
  EXPECT_EQ(base::read_all(output.reader.get(), 100, "a pipe"),
            "<><it's><$HOME `id`><*><a\nb><\\><; exit 1>");
}

TEST(Arguments, TellsASandboxsPathFromALocalOne) {
  EXPECT_THAT(read_copy_path("3f9a:/tmp/12:30"), FieldsAre("3f9a", "/tmp/12:30"));
  EXPECT_THAT(read_copy_path("3f9a:"), FieldsAre("3f9a", "."));
  EXPECT_THAT(read_copy_path("./12:30"), FieldsAre(std::nullopt, "./12:30"));
  EXPECT_THAT(read_copy_path("-"), FieldsAre(std::nullopt, "-"));
}

TEST(Ids, AreAbbreviatedByAtLeastOneDigit) {
  for (const char* text : {"3", "3f9a", "sb-3", " SB-3F9A\r"}) {
    EXPECT_TRUE(abbreviates(text, "sb-3f9a")) << text;
  }
  for (const char* text : {"", " ", "s", "sb-", "f9", "snap-3", "3f9a0"}) {
    EXPECT_FALSE(abbreviates(text, "sb-3f9a")) << text;
  }
}

TEST(Client, KeepsTextOutOfAUrlsStructure) {
  std::string path = "/v1/sandboxes";
  add_parameter(path, "metadata.a=b", "x&y+ z\r\n");
  add_parameter(path, "status", "é");
  EXPECT_EQ(path, "/v1/sandboxes?metadata.a%3Db=x%26y%2B%20z%0D%0A&status=%C3%A9");
}

TEST(Client, TakesThePortFromTheScheme) {
  EXPECT_THAT(parse_url("HTTPS://example.com/api/v1/"),
              FieldsAre(true, FieldsAre("example.com", 443), "/api"));
  EXPECT_THAT(parse_url("[::1]:7070"), FieldsAre(false, FieldsAre("::1", 7070), ""));
  EXPECT_THAT([] { parse_url("ftp://example.com"); },
              tests::fails_with(base::ErrorKind::kInvalid, "MAYFLY_API"));
}

TEST(Table, AlignsCharactersAndObeysNoControlCodes) {
  Table table({"A", "B"});
  table.add({"éé", "\x1b[2J\nforged\trow\u009b"});
  table.add({"abc", ""});
  EXPECT_EQ(table.take_text(), "A     B\néé    \\x1b[2J forged row\\x9b\nabc\n");
}

TEST(Table, GivesAgesAndSizesInWords) {
  const base::WallTime now{std::chrono::hours(49)};
  EXPECT_EQ(age_text("1970-01-01T00:00:00.000Z", now), "2 days ago");
  EXPECT_EQ(age_text("1970-01-03T00:58:30.000Z", now), "1 minute ago");
  EXPECT_EQ(age_text("1970-01-03T01:00:05.000Z", now), "just now");
  EXPECT_EQ(size_text(12), "12 B");
  EXPECT_EQ(size_text(3 << 19), "1.5 MiB");
  EXPECT_EQ(size_text((1000 << 10) - 1), "1000 KiB");
}

TEST(Denial, EndsWithTheFlagThatWouldHelpIfOneWould) {
  namespace gateway = agent::gateway;
  const gateway::Policy policy{.block = {gateway::Rule::parse("bad.example.org")}};
  const auto line = [&](const std::string& host, std::uint16_t port) {
    const agent::Destination destination{host, port};
    return denial_line({destination.text(), decide(policy, {}, destination).reason}, "--allow");
  };
  EXPECT_THAT(line("example.org", 0), testing::EndsWith(" --allow example.org"));
  EXPECT_THAT(line("10.0.0.1", 22), testing::EndsWith(" --allow 10.0.0.1:22"));
  EXPECT_THAT(line("fd00::1", 22), testing::EndsWith(" --allow '[fd00::1]:22'"));
  EXPECT_THAT(line("bad.example.org", 443), testing::Not(testing::HasSubstr("--allow")));
  EXPECT_THAT(line("169.254.169.254", 80), testing::Not(testing::HasSubstr("--allow")));
  EXPECT_EQ(denial_line({"a", "\x1b[2J"}, "--allow"), "denied a: \\x1b[2J");
}

TEST(SecretFlag, GathersHostsAndTakesTheValueOutOfTheEnvironment) {
  ::setenv("CLI_TEST_TOKEN", "value\n", 1);
  const NetworkFlags options{.secrets = {"CLI_TEST_TOKEN@a.test", "CLI_TEST_TOKEN@b.test:8443"}};
  base::Json request;
  add_network_details(request, options);
  EXPECT_EQ(
      base::to_json_text(request),
      R"({"secrets":[{"hosts":["a.test","b.test:8443"],"name":"CLI_TEST_TOKEN","value":"value"}]})");
  EXPECT_THAT([&] { add_network_details(request, options); },
              tests::fails_with(base::ErrorKind::kInvalid, "Export CLI_TEST_TOKEN"));

  ::setenv("CLI_TEST_TOKEN", "\xff", 1);
  EXPECT_THAT([&] { add_network_details(request, options); },
              tests::fails_with(base::ErrorKind::kInvalid, "not UTF-8"));
}

}  // namespace
}  // namespace mayfly::api::cli
