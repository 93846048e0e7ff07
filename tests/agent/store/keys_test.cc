#include "agent/store/keys.h"

#include <boost/asio/post.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "agent/net/digest.h"
#include "base/file.h"
#include "base/units.h"
#include "tests/agent/full_disk.h"
#include "tests/agent/scratch.h"
#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;
using testing::ElementsAre;
using testing::MatchesRegex;
using tests::fails_with;
using enum Scope;

Task<> take_turns(int count) {
  for (int turn = 0; turn < count; ++turn) {
    co_await asio::post(loop(), asio::use_awaitable);
  }
}

class TenantKeys : public testing::Test {
 protected:
  NewKey create(const Caller& caller, const std::string& tenant, std::set<Scope> scopes = {kRun}) {
    NewKey made;
    run_loop(into(made, keys->create(caller, tenant, std::move(scopes))));
    return made;
  }

  void revoke(const Caller& caller, const std::string& id) {
    Key revoked;
    run_loop(into(revoked, keys->revoke(caller, id)));
  }

  std::vector<std::string> ids(const Caller& caller) const {
    std::vector<std::string> ids;
    for (const Key& key : keys->list(caller)) {
      ids.push_back(key.id);
    }
    return ids;
  }

  void expect_no_change_on_restart() {
    const auto before = ids(admin);
    keys.emplace(store, commit, "admin-secret");
    EXPECT_EQ(ids(admin), before);
  }

  const DraftFolder folder = scratch_folder();
  Store store{folder.path() / "state.db"};
  const Store::Commit commit = std::bind_front(&Store::commit, &store);
  std::optional<Keys> keys{std::in_place, store, commit, "admin-secret"};
  const Caller admin = keys->authenticate("admin-secret");
};

TEST_F(TenantKeys, TheAdminKeyIsTheOperator) {
  EXPECT_EQ(admin.tenant, "default");
  EXPECT_EQ(admin.key_id, "admin");
  EXPECT_THAT(names_of(admin.scopes), ElementsAre("run", "sandboxes", "egress", "admin"));
  EXPECT_TRUE(admin.is_operator);
  EXPECT_FALSE(keys->authenticate(create(admin, "default", admin.scopes).secret).is_operator);
  EXPECT_THAT([&] { keys->authenticate(""); }, fails_with(ErrorKind::kUnauthorized, "missing"));
  EXPECT_THAT([&] { keys->authenticate("admin"); }, fails_with(ErrorKind::kUnauthorized, "wrong"));
}

TEST_F(TenantKeys, OutlastARestartAsHashesUntilTheyAreRevoked) {
  const NewKey made = create(admin, " Acme\r\n", {kRun, kEgress});
  EXPECT_THAT(made.secret, MatchesRegex("mf-[0-9a-f]{48}"));
  EXPECT_THAT(made.key.id, MatchesRegex("key-[0-9a-f]{32}"));
  std::string stored;
  for (const auto& file : std::filesystem::directory_iterator(folder.path())) {
    stored += base::read_file(file.path(), 16 * base::kMiB);
  }
  EXPECT_TRUE(stored.contains(sha256(made.secret)));
  EXPECT_FALSE(stored.contains(made.secret.substr(3)));

  expect_no_change_on_restart();
  const Caller caller = keys->authenticate(made.secret);
  EXPECT_EQ(caller.tenant, "acme");
  EXPECT_EQ(caller.key_id, made.key.id);
  EXPECT_THAT(caller.scopes, ElementsAre(kRun, kEgress));
  EXPECT_THROW(keys->authenticate(sha256(made.secret)), base::Error);

  revoke(admin, made.key.id);
  EXPECT_THROW(keys->authenticate(made.secret), base::Error);
  expect_no_change_on_restart();
}

TEST_F(TenantKeys, ATenantsAdminStaysWithinItsTenantAndItsScopes) {
  const Caller acme = keys->authenticate(create(admin, "acme", {kAdmin, kRun}).secret);
  const std::string foreign = create(admin, "other").key.id;
  const std::string own = create(acme, "ACME").key.id;
  EXPECT_THAT(ids(acme), ElementsAre(acme.key_id, own));
  EXPECT_THAT(ids(admin), ElementsAre(acme.key_id, foreign, own));
  EXPECT_THAT([&] { create(acme, "other"); }, fails_with(ErrorKind::kForbidden, "another tenant"));
  EXPECT_THAT([&] { create(acme, "acme", {kEgress}); },
              fails_with(ErrorKind::kForbidden, "egress"));
  EXPECT_THAT([&] { revoke(acme, foreign); }, fails_with(ErrorKind::kNotFound, "no key"));
  EXPECT_THAT([&] { revoke(admin, "admin"); }, fails_with(ErrorKind::kNotFound, "no key"));
}

TEST_F(TenantKeys, AreLimitedForEachTenantEvenWhenMadeAtOnce) {
  for (std::size_t i = 1; i < Keys::kMaxPerTenant; ++i) {
    create(admin, "acme");
  }
  NewKey one;
  NewKey other;
  const auto make_two = [&] {
    run_loop(both(into(one, keys->create(admin, "acme", {kRun})),
                  into(other, keys->create(admin, "acme", {kRun}))));
  };
  EXPECT_THAT(make_two, fails_with(ErrorKind::kOverLimit, "256 keys"));
  EXPECT_EQ(ids(admin).size(), Keys::kMaxPerTenant);
  EXPECT_EQ(create(admin, "other").key.tenant, "other");
  expect_no_change_on_restart();
}

TEST_F(TenantKeys, StayAsTheyWereIfTheStoreFails) {
  const NewKey made = create(admin, "acme");
  {
    const FullDisk full;
    EXPECT_THROW(create(admin, "acme"), base::Error);
    EXPECT_THROW(revoke(admin, made.key.id), base::Error);
  }
  EXPECT_THAT(ids(admin), ElementsAre(made.key.id));
  expect_no_change_on_restart();
}

TEST_F(TenantKeys, StayInStepWithTheStoreWheneverARequestIsCancelled) {
  for (int mutex = 0; mutex < 12; ++mutex) {
    const std::string old = create(admin, "acme").key.id;
    NewKey made;
    Key revoked;
    run_loop(first_of(take_turns(mutex), into(made, keys->create(admin, "acme", {kRun}))));
    run_loop(first_of(take_turns(mutex), into(revoked, keys->revoke(admin, old))));
    // A change was made exactly if its caller was told, and could audit it.
    EXPECT_EQ(ids(admin).size(), revoked.id.empty() + !made.secret.empty());
    expect_no_change_on_restart();
    for (const std::string& id : ids(admin)) {
      revoke(admin, id);
    }
  }
}

TEST(Names, OfTenantsAndScopesAreChecked) {
  EXPECT_EQ(tenant_named(std::string(64, 'A')), std::string(64, 'a'));
  for (const std::string& name :
       {std::string(65, 'a'), {" "}, {"a b"}, {"a.b"}, {"../a"}, {"é"}, std::string("a\0b", 3)}) {
    EXPECT_THAT([&] { tenant_named(name); }, fails_with(ErrorKind::kInvalid, "1 to 64"));
  }
  const auto scopes = [](const char* json) {
    return read_scopes(base::Value::parse_json(json, "scopes"));
  };
  EXPECT_THAT(scopes(R"([" Admin", "run", "run"])"), ElementsAre(kRun, kAdmin));
  EXPECT_THAT([&] { scopes(R"(["root"])"); }, fails_with(ErrorKind::kInvalid, "root"));
  EXPECT_THAT([&] { scopes("[]"); }, fails_with(ErrorKind::kInvalid, "at least one"));
}

}  // namespace
}  // namespace mayfly::agent
