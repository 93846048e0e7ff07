#include "agent/runtime/admission.h"

#include <map>

#include "tests/agent/fake/fake_time.h"
#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using base::kMiB;
using testing::ElementsAre;
using tests::fails_with;

/// A VM's tenant is the first letter of its name. The budget is 1000 MiB, and three may be
/// starting.
class AdmissionTest : public testing::Test {
 protected:
  void TearDown() override {
    for (const StartedTask& each : requests) {
      each.cancel();
    }
    settle();
  }

  StartedTask ask(std::string name, Clock::duration ago = {}) {
    requests.emplace_back(reserve(std::move(name), Clock::now() - ago));
    settle();
    return requests.back();
  }

  /// A VM that has been running for a while.
  void hold(const std::string& name, std::uint64_t mib) {
    held[name] = admission.reserve_now(name.substr(0, 1));
    advance(Admission::kQuietAfter);
    admission.set_used(*held[name], mib * kMiB);
    admission.age(*held[name]);
    admission.set_capacity(UINT64_MAX);
  }

  void release(const std::string& name) {
    held.erase(name);
    settle();
  }

  Task<> reserve(std::string name, Clock::time_point asked_at) {
    Admission::Reservation reservation = co_await admission.reserve(name.substr(0, 1), asked_at);
    held[name] = std::move(reservation);
    admitted.push_back(name);
  }

  FakeTime time;
  Admission admission{1000 * kMiB, 20s, 3};
  std::map<std::string, Admission::Reservation> held;
  std::vector<std::string> admitted;
  std::vector<StartedTask> requests;
};

TEST_F(AdmissionTest, ChargesHeadroomUntilTheGrantLapses) {
  ask("a1");
  admission.set_used(*held["a1"], 5 * kMiB);
  admission.age(*held["a1"]);
  EXPECT_EQ(admission.charged(), kKernelBytesPerVm + admission.headroom());
  advance(Admission::kQuietAfter);
  admission.age(*held["a1"]);
  EXPECT_EQ(admission.charged(), 5 * kMiB);
  EXPECT_TRUE(admission.active().empty());
  release("a1");
  EXPECT_EQ(admission.charged(), 0U);
}

TEST_F(AdmissionTest, ARequestWaitsUntilEnoughHasBeenReleased) {
  hold("a1", 880);
  hold("a2", 10);
  ask("a3");
  release("a2");
  EXPECT_TRUE(admission.is_short());
  release("a1");
  EXPECT_THAT(admitted, ElementsAre("a3"));
  EXPECT_EQ(admission.waiting(), 0U);
}

TEST_F(AdmissionTest, KeepsATenthForTenantsWithinTheirShareHoweverMuchAnotherHas) {
  for (const std::uint64_t mib : {890, 1500}) {
    admitted.clear();
    hold("a1", mib);
    const StartedTask own = ask("a2");
    ask("b1");
    EXPECT_THAT(admitted, ElementsAre("b1"));
    own.cancel();
    release("b1");
  }
}

TEST_F(AdmissionTest, ATenantsShareIncludesWhatOthersLeave) {
  hold("a1", 500);
  hold("b1", 250);
  hold("c1", 10);
  EXPECT_FALSE(admission.exceeds_share(*held["a1"]->tenant));
  hold("a2", 100);
  EXPECT_TRUE(admission.exceeds_share(*held["a1"]->tenant));
  EXPECT_FALSE(admission.exceeds_share(*held["b1"]->tenant));
}

TEST_F(AdmissionTest, AdmitsNoMoreThanTheHostHasButAlwaysOne) {
  admission.set_capacity(0);
  ask("a1");
  ask("b1");
  EXPECT_THAT(admitted, ElementsAre("a1"));
  release("a1");
  EXPECT_THAT(admitted, ElementsAre("a1", "b1"));
}

TEST_F(AdmissionTest, TenantsTakeTurnsAndEachKeepsItsOrder) {
  for (const char* name : {"a1", "a2", "a3", "a4", "a5", "a6", "b1", "b2"}) {
    ask(name);
  }
  EXPECT_EQ(admitted.size(), 3U);
  EXPECT_FALSE(admission.is_short());
  for (std::size_t i = 0; i < 5; ++i) {
    admission.note_started(*held[admitted.at(i)]);
    settle();
  }
  EXPECT_THAT(admitted, ElementsAre("a1", "a2", "a3", "a4", "b1", "a5", "b2", "a6"));
}

TEST_F(AdmissionTest, ATenantsVmThatWaitsToGrowGoesBeforeItsNewOnes) {
  hold("a1", 100);
  admission.set_held(*held["a1"], true);
  ask("a2");
  ask("b1");
  EXPECT_THAT(admitted, ElementsAre("b1"));
  release("a1");
  EXPECT_THAT(admitted, ElementsAre("b1", "a2"));
}

TEST_F(AdmissionTest, GivesUpAtTheLimitCountedFromWhenTheClientAsked) {
  ask("b is old but fits", 1h);
  hold("a1", 900);
  const StartedTask late = ask("a2", 15s);
  advance(5s - 1ms);
  EXPECT_FALSE(late.is_done());
  advance(1ms);
  ASSERT_TRUE(late.is_done());
  EXPECT_THAT([&] { late.get(); }, fails_with(ErrorKind::kBusy, "no room for a VM for 20 s"));
  EXPECT_THAT(admitted, ElementsAre("b is old but fits"));
}

TEST_F(AdmissionTest, ACancelledRequestReservesNothingEvenIfItsTurnHadCome) {
  hold("a1", 900);
  const StartedTask early = ask("a2");
  const StartedTask late = ask("a3");
  early.cancel();
  settle();
  EXPECT_EQ(admission.waiting(), 1U);
  held.clear();
  late.cancel();
  settle();
  held.clear();
  EXPECT_EQ(admission.charged(), 0U);
  EXPECT_EQ(admission.waiting(), 0U);
}

TEST_F(AdmissionTest, AFullQueueRefusesOnlyItsOwnTenant) {
  hold("a", 900);
  for (std::size_t i = 0; i < Admission::kMaxWaiting; ++i) {
    ask("a" + std::to_string(i));
  }
  const StartedTask extra = ask("an extra");
  ASSERT_TRUE(extra.is_done());
  EXPECT_THAT([&] { extra.get(); }, fails_with(ErrorKind::kBusy, "256 calls are waiting"));
  ask("b1");
  EXPECT_THAT(admitted, ElementsAre("b1"));
}

}  // namespace
}  // namespace mayfly::agent
