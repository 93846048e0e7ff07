#include <netinet/in.h>
#include <poll.h>

#include <filesystem>

#include <gmock/gmock.h>

#include "base/file.h"
#include "base/json.h"
#include "base/process.h"
#include "base/scope_exit.h"
#include "base/text.h"
#include "image/docker_login.h"
#include "image/fetch.h"
#include "image/manifest.h"
#include "tests/image/disk_reader.h"
#include "tests/image/samples.h"
#include "tests/support/errors.h"

namespace mayfly::image {
namespace {

using testing::HasSubstr;

constexpr int kPatienceMs = 60'000;

std::vector<std::string> strings_in(const base::Value& list) {
  std::vector<std::string> strings;
  for (const base::Value& item : list.items()) {
    strings.push_back(item.string());
  }
  return strings;
}

/// What `fd` gives up to the end of the first line that holds `text`.
std::string read_through(const base::Fd& fd, const std::string& text) {
  std::string seen;
  std::array<char, 1> byte{};
  while (!seen.ends_with('\n') || !seen.contains(text)) {
    pollfd ready{.fd = fd.get(), .events = POLLIN};
    if (::poll(&ready, 1, kPatienceMs) != 1 || base::read_some(fd.get(), byte, "a log").empty()) {
      throw std::runtime_error("never saw " + text + " in: " + seen);
    }
    seen += byte[0];
  }
  return seen;
}

class Program : public testing::Test {
 protected:
  Outcome run(const std::string& reference, const std::string& size = "8388608") const {
    return outcome_of({MAYFLY_IMAGE, reference, disk, size});
  }

  void expect_sample(const Outcome& outcome) const {
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const DiskReader read(disk);
    EXPECT_THAT(read.names("etc"), testing::ElementsAre("new"));
    EXPECT_EQ(read.contents("etc/new"), "2");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(out.path()), {}), 1);
  }

  void expect_failure(const Outcome& outcome, const std::string& cause) const {
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(std::string(base::last_lines(outcome.err, 1)),
                testing::AllOf(testing::StartsWith("mayfly-image: "), HasSubstr(cause)));
    EXPECT_TRUE(std::filesystem::is_empty(out.path()));
  }

  TempFolder in;
  TempFolder out;
  std::string disk = out / "disk";
  std::string layout = "oci:" + in / "oci" + ":v1";
  SampleImage image = {
      .layers = {tar_of({{"etc/old", "1"}}), tar_of({{"etc/.wh.old"}, {"etc/new", "2"}})}};
};

TEST_F(Program, PrintsTheSettingsAndDigestsOfAnOciLayout) {
  image.config = R"({"Env":["PATH=/bin","UNSET","A=b=c"],"User":"app:1","WorkingDir":"/srv"})";
  const auto digests = put_oci_layout(in / "oci", image, "zstd");
  const Outcome outcome = outcome_of({MAYFLY_IMAGE, layout, disk});
  expect_sample(outcome);
  const auto summary = base::Value::parse_json(outcome.out, "stdout");
  EXPECT_THAT(strings_in(summary["env"]), testing::ElementsAre("PATH=/bin", "A=b=c"));
  EXPECT_EQ(summary["user"].string(), "app:1");
  EXPECT_EQ(summary["workdir"].string(), "/srv");
  EXPECT_EQ(strings_in(summary["digests"]), digests);
}

TEST_F(Program, ReadsADockerArchiveWithNoSettings) {
  image.config = "null";
  put_docker_archive(in / "image.tar", image);
  const Outcome outcome = run("docker-archive:" + in / "image.tar");
  expect_sample(outcome);
  EXPECT_THAT(outcome.out, HasSubstr(R"("env":[],"user":"","workdir":"")"));
  EXPECT_EQ(std::filesystem::file_size(disk), 8 * base::kMiB);
}

TEST_F(Program, ReadsAnOciArchive) {
  put_oci_layout(in / "oci", image);
  ASSERT_EQ(outcome_of({"tar", "-cf", in / "image.tar", "-C", in / "oci", "."}).status, 0);
  expect_sample(run("oci-archive:" + in / "image.tar"));
}

TEST_F(Program, WritesToAFolderWithAnyName) {
  put_oci_layout(in / "oci", image);
  std::filesystem::create_directory(in / "-a b:c?d");
  const Outcome outcome = outcome_of({MAYFLY_IMAGE, layout, in / "-a b:c?d/disk", "8388608"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  std::filesystem::rename(in / "-a b:c?d/disk", disk);
  expect_sample(outcome);
}

TEST_F(Program, PullsABareNameFromARegistryOnLoopback) {
  put_file(in / "registry.yml", "version: 0.1\nstorage: {inmemory: {}}\nhttp: {addr: 127.0.0.1:0}");
  const base::Pipe log = base::make_pipe();
  const base::Process registry({.argv = {"docker-registry", "serve", in / "registry.yml"},
                                .descriptors = {-1, -1, log.writer.get()}});
  const std::string said = read_through(log.reader, "listening on 127.0.0.1:");
  const std::string host =
      fmt::format("127.0.0.1:{}", std::stoi(said.substr(said.rfind("127.0.0.1:") + 10)));
  // Nothing reads the rest of its log.
  ::fcntl(log.reader.get(), F_SETPIPE_SZ, 1 << 20);

  expect_failure(run(host + "/app:v1"), "manifest unknown");
  put_oci_layout(in / "oci", image);
  const Outcome push = outcome_of(
      {"skopeo", "copy", "--dest-tls-verify=false", layout, "docker://" + host + "/app:v1"});
  ASSERT_EQ(push.status, 0) << push.err;
  expect_sample(run(host + "/app:v1"));
}

TEST_F(Program, LeavesNothingBehindWhenStopped) {
  for (const int number : {SIGTERM, SIGINT}) {
    // A registry that never answers.
    const base::Fd listener(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    ASSERT_EQ(::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
    ASSERT_EQ(::listen(listener.get(), 1), 0);
    ::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size);

    const base::Pipe log = base::make_pipe();
    base::Process program(
        {.argv = {MAYFLY_IMAGE, fmt::format("127.0.0.1:{}/app", ntohs(address.sin_port)), disk},
         .descriptors = {-1, -1, log.writer.get()}});
    pollfd called{.fd = listener.get(), .events = POLLIN};
    ASSERT_EQ(::poll(&called, 1, kPatienceMs), 1);
    ::kill(program.id(), number);
    expect_failure({.status = program.wait(), .err = read_through(log.reader, "mayfly-image:")},
                   "stopped by a signal");
  }
}

TEST_F(Program, PassesOnWhySkopeoFailedAndRemovesAnOlderDisk) {
  put_file(disk, "older");
  const Outcome outcome = run(layout);
  expect_failure(outcome, "no such file or directory");
  EXPECT_THAT(outcome.err, testing::Not(HasSubstr("level=")));
}

TEST_F(Program, RefusesALayerThatDoesNotMatchItsDigest) {
  const auto digests = put_oci_layout(in / "oci", image);
  put_file(in / "oci/blobs/sha256/" + digests[1].substr(7), compressed(tar_of({}), "gzip"));
  expect_failure(run(layout), "did not match");
}

TEST_F(Program, NamesThePlatformOfAnImageThatASandboxCannotRun) {
  image.architecture = "arm64";
  put_oci_layout(in / "oci", image);
  expect_failure(run(layout), "\"linux/arm64\"");
  image.architecture = "amd64";
  image.os = "windows";
  put_oci_layout(in / "oci", image);
  expect_failure(run(layout), "\"windows/amd64\"");
}

TEST_F(Program, NamesTheLayerAndTheEntryThatItRefuses) {
  image.layers.push_back(tar_of({{"../x"}}));
  put_oci_layout(in / "oci", image);
  expect_failure(run(layout), "layer 3: \"../x\" leads outside");
}

TEST_F(Program, LeavesNoDiskIfTheImageDoesNotFit) {
  put_oci_layout(in / "oci", image);
  expect_failure(run(layout, "4096"), "It needs");
}

TEST_F(Program, RefusesBadArguments) {
  expect_failure(outcome_of({MAYFLY_IMAGE, layout}), "usage:");
  expect_failure(run("--help"), "not the name of an image");
  for (const char* size : {"", "0", "-1", "4G", "1099511627777"}) {
    expect_failure(run(layout, size), "the disk's size");
  }
  expect_failure(outcome_of({MAYFLY_IMAGE, layout, out.path()}), "is not a file");
  expect_failure(outcome_of({MAYFLY_IMAGE, layout, out / "missing/disk"}), "cannot write beside");
}

TEST_F(Program, FetchesNoMoreThanItsBudget) {
  put_oci_layout(in / "oci", image);
  Budget budget = {.fetched_bytes = {100, "bytes to fetch"}};
  EXPECT_THAT([&] { fetch(source_of(layout), out.path(), budget, {}); },
              tests::fails_with(base::ErrorKind::kTooLarge, "100 bytes to fetch"));
}

TEST(Manifest, MayNameAFileOnlyByADigest) {
  const TempFolder folder;
  for (const std::string& digest :
       {"sha256:../" + std::string(61, 'a'), std::string("sha256:"), std::string(71, 'a')}) {
    put_file(folder / "manifest.json", R"({"config":{"digest":")" + digest + R"("}})");
    EXPECT_THAT([&] { read_manifest(folder.path()); },
                tests::fails_with(base::ErrorKind::kInvalid, "for a SHA-256 digest"));
  }
}

TEST(Source, IsInARegistryUnlessItNamesATransport) {
  EXPECT_EQ(source_of("alpine:3").name, "docker://alpine:3");
  EXPECT_EQ(source_of("docker:dind").name, "docker://docker:dind");
  for (const char* name : {"docker://a", "oci:a:b", "oci-archive:a", "docker-archive:a", "dir:a"}) {
    EXPECT_EQ(source_of(name).name, name);
  }
}

TEST(Source, LosesATagThatStandsBesideADigest) {
  for (const auto& [given, name] :
       {std::pair("app:1@sha256:ab", "app@sha256:ab"),
        {"docker://a.test:5000/app:1@sha256:ab", "a.test:5000/app@sha256:ab"},
        {"a.test:5000/app@sha256:ab", "a.test:5000/app@sha256:ab"}}) {
    EXPECT_EQ(source_of(given).name, fmt::format("docker://{}", name));
  }
  EXPECT_EQ(source_of("oci:a:b@c").name, "oci:a:b@c");
}

TEST(DockerLogin, ForDockerHubIsAskedForUnderTheNameThatDockerGivesIt) {
  const TempFolder folder;
  put_file(folder / "docker-credential-test", R"sh(#!/bin/sh
echo "{\"Username\": \"<token>\", \"Secret\": \"for $(cat)\"}")sh");
  std::filesystem::permissions(folder / "docker-credential-test",
                               std::filesystem::perms::owner_all);
  put_file(folder / "config.json", R"({"credHelpers": {"https://index.docker.io/v1/": "test"}})");
  const std::string path = std::getenv("PATH");
  const base::ScopeExit restore([&] { ::setenv("PATH", path.c_str(), 1); });
  ::setenv("PATH", fmt::format("{}:{}", folder.path(), path).c_str(), 1);

  for (const char* name : {"app", "team/app:1", "docker.io/team/app", "index.docker.io/team/app"}) {
    const auto text = with_helpers_login(folder / "config.json", source_of(name).registry);
    const auto login = base::Value::parse_json(text.value(), name)["auths"]["docker.io"];
    EXPECT_EQ(login["identitytoken"].string(), "for https://index.docker.io/v1/");
  }
  EXPECT_FALSE(with_helpers_login(folder / "config.json", source_of("a.test/app").registry));
}

TEST(Source, NeedsACertificateUnlessItsRegistryIsOnLoopback) {
  for (const char* name : {"localhost/a", "localhost:5000/a:b", "docker://127.0.0.1:1/a",
                           "127.9.9.9/a", "[::1]:5000/a", "[::1]/a"}) {
    EXPECT_TRUE(source_of(name).on_loopback) << name;
  }
  for (const char* name :
       {"localhost:5000", "127.0.0.1", "127.0.0.1.example/a", "localhost.example/a",
        "localhost:1@a.example/a", "a.example/localhost/a", "192.0.2.1/a", "dir:localhost/a"}) {
    EXPECT_FALSE(source_of(name).on_loopback) << name;
  }
}

}  // namespace
}  // namespace mayfly::image
