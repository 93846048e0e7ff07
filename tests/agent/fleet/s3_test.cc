// The client for S3 and its credentials, against stand-ins on loopback that answer as AWS does.

#include "agent/fleet/s3.h"

#include <set>
#include <sstream>

#include "agent/fleet/aws_credentials.h"
#include "agent/net/digest.h"
#include "base/file.h"
#include "tests/agent/loopback_http.h"
#include "tests/agent/scratch.h"
#include "tests/support/errors.h"

namespace mayfly::agent::fleet {
namespace {

class S3Server : public testing::Test {
 public:
  static HttpReply error(int status, std::string_view code, std::string_view more = "") {
    return {status, fmt::format("<Error><Code>{}</Code>{}</Error>", code, more)};
  }

  /// The first page is empty, as it is after many deletions, and the others have one key.
  HttpReply list(const std::string& query) const {
    std::map<std::string, std::string> fields;
    std::istringstream pairs(query);
    for (std::string name, value; getline(getline(pairs, name, '='), value, '&');) {
      for (std::size_t at = 0; (at = value.find("%2F")) != value.npos;) {
        value.replace(at, 3, "/");
      }
      fields[name] = value;
    }
    const std::string after = fields["continuation-token"];
    const auto next = keys.upper_bound(after);
    const bool has_more = next != keys.end() && next->starts_with(fields["prefix"]);
    return {200, fmt::format("<ListBucketResult><IsTruncated>{}</IsTruncated>{}"
                             "<NextContinuationToken>{}</NextContinuationToken></ListBucketResult>",
                             after.empty() || has_more,
                             !after.empty() && has_more ? "<Key>" + *next + "</Key>" : "",
                             has_more && !after.empty() ? *next : fields["prefix"])};
  }

  HttpReply answer_as_s3(const Head& head) {
    if (!head.field("authorization").contains("=" + valid_key + "/")) {
      return error(400, "ExpiredToken");
    }
    if (!head.field("authorization").contains("/eu-west-1/")) {
      return error(400, "AuthorizationHeaderMalformed", "<Region>eu-west-1</Region>");
    }
    if (faults.contains(head.method)) {
      return faults.at(head.method);
    }
    if (!head.path.starts_with(bucket)) {
      return error(403, "AccessDenied");
    }
    const std::string key = head.path.substr(std::min(bucket.size() + 1, head.path.size()));
    if (head.method == "PUT") {
      keys.insert(key);
    } else if (head.method == "DELETE") {
      keys.erase(key);
    } else if (key.empty()) {
      return list(head.query);
    } else if (!keys.contains(key)) {
      return error(404, "NoSuchKey");
    }
    return {200};
  }

  HttpReply answer(const Head& head) {
    const std::string role = "/latest/meta-data/iam/security-credentials/";
    if (head.path == "/latest/api/token" && head.method == "PUT") {
      return {200, "session"};
    }
    if (head.path.starts_with(role) && head.field("x-aws-ec2-metadata-token") == "session") {
      return {200, head.path == role + "worker" ? issued() : "worker\n"};
    }
    if (head.target == "/task?id=1" && head.field("authorization") == "for the task") {
      return {200, issued()};
    }
    return answer_as_s3(head);
  }

  std::string issued() const {
    return fmt::format(R"({{"AccessKeyId": "{}", "SecretAccessKey": "s", "Token": "t",
                            "Expiration": "2100-01-01T02:00:00.123+02:00"}})",
                       valid_key);
  }

  void run(Task<> test) {
    LoopbackHttp& server = *http;
    server.run(std::move(test),
               [this](const Head& head, const std::string&) { return at_once(answer(head)); });
  }

  CredentialReader reader(AwsVariables variables) const {
    variables.try_emplace("HOME", home.path());
    return std::bind_front(read_aws_credentials, variables, http->dialer);
  }

  S3 client(CredentialCache& credentials, const std::string& path = "") const {
    return {http->url(path), "us-east-1", credentials, http->client};
  }

  void write(const std::string& name, const std::string& text) const {
    create_directories(home.path() / ".aws");
    base::replace_file(home.path() / ".aws" / name, text);
  }

  static Task<> put(S3& s3, std::string key) { return s3.put(std::move(key), "", sha256("")); }

  static Task<> store_and_remove(S3& s3) {
    for (const char* key : {"aa/01", "aa/02", "ab/03"}) {
      co_await put(s3, key);
    }
    co_await s3.remove_folder("aa");
    const std::optional<std::string> gone = co_await s3.get("aa/01");
    EXPECT_FALSE(gone);
  }

  Task<> meet_every_error(S3& s3) {
    co_await put(s3, "aa/01");
    for (const int status : {200, 301, 403, 404}) {
      faults.clear();
      faults["PUT"] = faults["GET"] = error(status, "NoSuchKey");
      co_await expect_failure(put(s3, "aa/02"), "NoSuchKey");
      co_await expect_failure(s3.remove_folder("aa"), "NoSuchKey");
      faults.clear();
      faults["DELETE"] = error(status, "AccessDenied");
      co_await expect_failure(s3.remove_folder("aa"), "AccessDenied");
    }
    faults["GET"].status = 200;
    faults["GET"].body = "<html>Welcome</html>";
    co_await expect_failure(s3.remove_folder("aa"), "something else");
    EXPECT_EQ(http->connections, 1);
  }

  Task<> outlive_keys(S3& s3) {
    for (const char* key : {"second", "third"}) {
      valid_key = key;
      write("credentials",
            "[default]\naws_access_key_id=" + valid_key + "\naws_secret_access_key=s");
      write("printed", issued());
      write("token", "for the task\n");
      co_await put(s3, key);
    }
  }

  std::unique_ptr<LoopbackHttp> http = std::make_unique<LoopbackHttp>();
  DraftFolder home = scratch_folder();
  /// Empty if the host names it.
  std::string bucket;
  std::set<std::string> keys;
  std::string valid_key = "first";
  std::map<std::string, HttpReply> faults;
  CredentialCache fixed{{"first", "secret"}, nullptr};
};

TEST_F(S3Server, AFolderIsRemovedWhetherTheHostOrThePathNamesTheBucket) {
  for (const char* style : {"", "/bucket"}) {
    for (const std::string folder : {"", "/ours", "/bucket/deeper"}) {
      http = std::make_unique<LoopbackHttp>();
      bucket = style;
      keys.clear();
      S3 s3 = client(fixed, bucket + folder);
      run(store_and_remove(s3));
      EXPECT_THAT(keys, testing::ElementsAre((folder + "/ab/03").substr(1))) << bucket << folder;
    }
  }
}

TEST_F(S3Server, NoErrorCountsAsSuccess) {
  S3 s3 = client(fixed, "/ours");
  run(meet_every_error(s3));
  EXPECT_THAT(keys, testing::ElementsAre("ours/aa/01"));
}

TEST_F(S3Server, ExpiredCredentialsAreReadAgainFromEveryPlaceThatAwsToolsUse) {
  const std::string aws = home.path() / ".aws";
  write("config", fmt::format("[profile run]\ncredential_process = cat '{}/printed'\n", aws));
  for (const std::string place : {"file", "process", "container", "instance"}) {
    http = std::make_unique<LoopbackHttp>();
    const std::map<std::string, AwsVariables> places = {
        {"file", {}},
        {"process", {{"AWS_PROFILE", "run"}}},
        {"container",
         {{"HOME", aws},
          {"AWS_CONTAINER_CREDENTIALS_FULL_URI", http->url().text() + "/task?id=1"},
          {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", aws + "/token"}}},
        {"instance", {{"HOME", aws}, {"AWS_EC2_METADATA_SERVICE_ENDPOINT", http->url().text()}}}};
    CredentialCache credentials({"first", "secret", "token"}, reader(places.at(place)));
    S3 s3 = client(credentials);
    keys.clear();
    run(outlive_keys(s3));
    EXPECT_THAT(keys, testing::ElementsAre("second", "third")) << place;
  }
}

TEST_F(S3Server, ExpiredCredentialsWithNoSuccessorSayWhereOneGoes) {
  CredentialCache credentials({"old", "secret", "token"}, reader({}));
  S3 s3 = client(credentials);
  run(expect_failure(put(s3, "key"), "~/.aws/credentials"));
}

TEST_F(S3Server, CredentialsAreRenewedAtTheirTimeAndServeUntilThen) {
  using namespace std::chrono;
  EXPECT_EQ(parse_credentials(issued(), "it").expires_at, sys_days(2100y / January / 1));
  write("config",
        fmt::format("[default]\ncredential_process = cat '{}/.aws/printed'", home.path().string()));
  CredentialCache cache({}, reader({}));
  S3Credentials got;
  for (const S3Credentials& next : {S3Credentials{"past", "s", "t", base::wall_time()},
                                    S3Credentials{"good", "s", "t", base::wall_time() + 24h}}) {
    write("printed", credentials_text(next));
    run_loop(into(got, cache.get()));
    EXPECT_EQ(got.access_key, next.access_key);
  }
  write("printed", "not read");
  run_loop(into(got, cache.get()));
  EXPECT_EQ(got.access_key, "good");
}

TEST_F(S3Server, AProfileIsReadAsPeopleSaveItAndNoOtherIdentityTakesItsPlace) {
  write("credentials",
        "\xEF\xBB\xBF[ work ]\r\n# aws_access_key_id = old\r\nAWS_ACCESS_KEY_ID = id\r\n"
        "aws_secret_access_key=a=b\r\n[default]\r\n");
  write("config", "[profile role]\nrole_arn = arn\nsource_profile = work\n");
  const auto find = [&](const char* profile) {
    return find_credential_source({{"HOME", home.path()},
                                   {"AWS_PROFILE", profile},
                                   {"AWS_EC2_METADATA_SERVICE_ENDPOINT", http->url().text()},
                                   {"AWS_EC2_METADATA_DISABLED", "True"}});
  };
  EXPECT_EQ(std::get<S3Credentials>(find("work")).secret_key, "a=b");
  for (const auto& each : {std::pair("role", "credential_process"),
                           {"typo", "no AWS profile typo"},
                           {"default", "no AWS profile or role"}}) {
    EXPECT_THAT([&] { find(each.first); },
                tests::fails_with(base::ErrorKind::kInvalid, each.second));
  }
}

}  // namespace
}  // namespace mayfly::agent::fleet
