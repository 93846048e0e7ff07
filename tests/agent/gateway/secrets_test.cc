#include "agent/gateway/secrets.h"

#include <nlohmann/json.hpp>

#include "agent/gateway/authority.h"
#include "agent/gateway/secret_substitution.h"
#include "agent/net/base64.h"
#include "agent/store/vault.h"
#include "base/file.h"
#include "tests/agent/scratch.h"
#include "tests/support/errors.h"

namespace mayfly::agent::gateway {
namespace {

using base::ErrorKind;
using tests::fails_with;

Secrets secrets_in(const base::Json& list) {
  const base::Json request = {{"secrets", list}};
  return read_secrets(base::Value::parse_json(request.dump(), "the request")["secrets"]);
}

base::Json entry(const std::string& name = "TOKEN", const std::string& value = "hunter2",
                 const std::vector<std::string>& hosts = {"a.test"}) {
  return {{"name", name}, {"value", value}, {"hosts", hosts}};
}

Secrets one_secret(const base::Json& json = entry()) {
  return secrets_in(base::Json::array({json}));
}

bool is_private(const Path& file) {
  using std::filesystem::perms;
  return status(file).permissions() == (perms::owner_read | perms::owner_write);
}

TEST(Secrets, AreReadAsPeopleGiveThem) {
  const Secrets secrets = one_secret(entry("_T1", "hunter2\r\n", {"API.a.test.", "*.b.test:8443"}));
  EXPECT_EQ(secrets.at(0).value, "hunter2");
  EXPECT_EQ(describe(secrets).dump(), R"([{"hosts":["api.a.test","*.b.test:8443"],"name":"_T1"}])");
  EXPECT_TRUE(secrets[0].is_for({"api.a.test", 22}));
  EXPECT_TRUE(secrets[0].is_for({"x.b.test", 8443}));
  EXPECT_FALSE(secrets[0].is_for({"x.b.test", 443}));
  EXPECT_FALSE(secrets[0].is_for({"x.api.a.test", 443}));
}

TEST(Secrets, AFaultIsNamedWithoutTheValue) {
  const std::vector<std::pair<std::vector<base::Json>, std::string>> cases = {
      {{entry("")}, "secrets[0].name"},
      {{entry("1A")}, "secrets[0].name"},
      {{entry("A=hunter2")}, "secrets[0].name"},
      {{entry(), entry()}, "secrets[1].name"},
      {{entry("A", "\n")}, "secrets[0].value"},
      {{entry("A", "hunter2\r\nHost: b.test")}, "secrets[0].value"},
      {{entry("A", "hunter2" + std::string(Secret::kMaxValueBytes, 'x'))}, "secrets[0].value"},
      {{entry("A", "hunter2", {})}, "secrets[0].hosts"},
      {{entry("A", "hunter2", {"a.test", "*"})}, "secrets[0].hosts[1]"},
      {{entry("A", "hunter2", {"192.0.2.0/24"})}, "secrets[0].hosts[0]"},
      {{entry("A", "hunter2", {"a b"})}, "secrets[0].hosts[0]"},
      {std::vector<base::Json>(kMaxSecrets + 1, entry()), "at most 64"}};
  for (const auto& each : cases) {
    const auto read = [&] { secrets_in(each.first); };
    EXPECT_THAT(read, fails_with(ErrorKind::kInvalid, each.second));
    EXPECT_THAT(read,
                testing::ThrowsMessage<base::Error>(testing::Not(testing::HasSubstr("hunter2"))));
  }
}

TEST(Secrets, GoIntoHeaderValuesOnly) {
  const std::string a = placeholder_for("A");
  const std::string b = placeholder_for("AB");
  const std::string other = placeholder_for("OTHER");
  const Secrets secrets = {{"A", b}, {"AB", "two"}};
  Head head{.method = "GET",
            .target = "/" + a,
            .fields = {{"Host", "a.test"},
                       {a, a + b + other + a.substr(0, 20)},
                       {"authorization", "basic  " + to_base64("git:" + b)},
                       {"Authorization", "Basic " + b}}};
  put_secrets(head, secrets);
  EXPECT_EQ(head.target, "/" + a);
  EXPECT_EQ(head.fields[1].name, a);
  EXPECT_EQ(head.fields[1].value, b + "two" + other + a.substr(0, 20));
  EXPECT_EQ(head.fields[2].value, "Basic " + to_base64("git:two"));
  EXPECT_EQ(head.fields[3].value, "Basic two");
}

TEST(Secrets, StayOutOfHeadersThatServersRepeat) {
  const std::string placeholder = placeholder_for("A");
  for (const char* name : {"Origin", "Access-Control-Request-Headers", "X-Request-ID"}) {
    Head head{.method = "GET", .fields = {{"Host", "a.test"}, {name, placeholder}}};
    put_secrets(head, {{"A", "value"}});
    EXPECT_EQ(head.fields[1].value, placeholder) << name;
  }
}

TEST(Secrets, StayOutOfARequestThatIsEchoedOrNamesNoHostOrGrowsTooLarge) {
  const Secrets secrets = {{"A", std::string(Secret::kMaxValueBytes, 'v')}};
  Head head{.method = "TRACE"};
  const auto put = [&] { put_secrets(head, secrets); };
  EXPECT_THAT(put, fails_with(ErrorKind::kForbidden, "TRACE"));
  head.method = "GET";
  EXPECT_THAT(put, fails_with(ErrorKind::kForbidden, "Host"));
  head.fields.assign(20, {"Key", placeholder_for("A")});
  head.fields.push_back({"Host", "a.test"});
  EXPECT_THAT(put, fails_with(ErrorKind::kForbidden, "limit"));
}

std::string seal_afresh(const Path& folder) {
  Vault vault(folder);
  return seal_secrets(one_secret(), vault, "one");
}

Secrets unseal_afresh(std::string_view sealed, const Path& folder) {
  Vault vault(folder);
  return unseal_secrets(sealed, vault, "one");
}

TEST(Vault, OpensOnlyWhatItSealedForThatOwner) {
  const DraftFolder folder = scratch_folder();
  Vault vault(folder.path());
  EXPECT_TRUE(is_empty(folder.path()));
  const std::string sealed = seal_secrets(one_secret(), vault, "one");
  EXPECT_TRUE(is_private(folder.path() / "secrets.key"));
  EXPECT_NE(seal_secrets(one_secret(), vault, "one"), sealed);

  const Secrets opened = unseal_afresh(sealed, folder.path());
  EXPECT_EQ(describe(opened), describe(one_secret()));
  EXPECT_EQ(opened.at(0).value, "hunter2");
  EXPECT_THAT([&] { unseal_secrets(sealed, vault, "two"); },
              fails_with(ErrorKind::kCorrupt, "damaged"));

  const std::string bytes = from_base64(sealed.substr(3)).value();
  EXPECT_FALSE(bytes.contains("hunter2"));
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    std::string changed = bytes;
    changed[i] ^= 1;
    for (const std::string& text :
         {"v1:" + to_base64(changed), "v1:" + to_base64(bytes.substr(0, i)),
          "v2" + sealed.substr(2)}) {
      EXPECT_THAT([&] { unseal_secrets(text, vault, "one"); },
                  fails_with(ErrorKind::kCorrupt, "damaged"));
    }
  }
}

TEST(Vault, NeverReplacesADamagedKey) {
  const DraftFolder folder = scratch_folder();
  const Path file = folder.path() / "secrets.key";
  const std::string sealed = seal_afresh(folder.path());
  remove(file);
  EXPECT_THAT([&] { unseal_afresh(sealed, folder.path()); },
              fails_with(ErrorKind::kCorrupt, "missing"));
  EXPECT_FALSE(exists(file));
  base::replace_file(file, "short");
  EXPECT_THAT([&] { seal_afresh(folder.path()); }, fails_with(ErrorKind::kCorrupt, file.string()));
  EXPECT_EQ(base::read_file(file, 100), "short");
}

TEST(Authority, IsMadeAtFirstUseAndNeverReplaced) {
  const DraftFolder folder = scratch_folder();
  const Path file = folder.path() / "authority.pem";
  Authority authority(folder.path(), "");
  EXPECT_TRUE(is_empty(folder.path()));
  const std::string certificate = authority.certificate();
  EXPECT_FALSE(certificate.contains("PRIVATE"));
  EXPECT_TRUE(is_private(file));
  EXPECT_EQ(Authority(folder.path(), "").certificate(), certificate);

  for (const std::string& damaged :
       {std::string(), certificate, base::read_file(file, 9999).substr(0, 400)}) {
    base::replace_file(file, damaged);
    EXPECT_THAT([&] { Authority(folder.path(), "").certificate(); },
                fails_with(ErrorKind::kCorrupt, file.string()));
    EXPECT_EQ(base::read_file(file, 9999), damaged);
  }
}

}  // namespace
}  // namespace mayfly::agent::gateway
