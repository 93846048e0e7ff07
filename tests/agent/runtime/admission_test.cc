#include "agent/runtime/admission.h"

#include <map>

#include "tests/agent/fake/fake_time.h"
#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using testing::ElementsAre;
using tests::fails_with;

class AdmissionTest : public testing::Test {
 protected:
  void TearDown() override {
    for (const StartedTask& each : requests) {
      each.cancel();
    }
    settle();
  }

  StartedTask ask(std::string name, std::uint64_t bytes, Clock::duration ago = {}) {
    requests.emplace_back(reserve(std::move(name), bytes, Clock::now() - ago));
    settle();
    return requests.back();
  }

  void release(const std::string& name) {
    held.erase(name);
    settle();
  }

  Task<> reserve(std::string name, std::uint64_t bytes, Clock::time_point asked_at) {
    Admission::Reservation reservation = co_await admission.reserve(bytes, asked_at);
    held[name] = std::move(reservation);
    admitted.push_back(name);
  }

  FakeTime time;
  Admission admission{100, 20s};
  std::map<std::string, Admission::Reservation> held;
  std::vector<std::string> admitted;
  std::vector<StartedTask> requests;
};

TEST_F(AdmissionTest, AdmitsAtOnceUpToExactlyTheBudget) {
  ask("a", 60);
  ask("b", 40);
  ask("c", 1);
  EXPECT_THAT(admitted, ElementsAre("a", "b"));
  EXPECT_EQ(admission.reserved(), 100U);
  EXPECT_EQ(admission.waiting(), 1U);
}

TEST_F(AdmissionTest, ARequestWaitsUntilEnoughHasBeenReleased) {
  ask("a", 50);
  ask("b", 50);
  ask("c", 70);
  release("a");
  EXPECT_THAT(admitted, ElementsAre("a", "b"));
  release("b");
  EXPECT_THAT(admitted, ElementsAre("a", "b", "c"));
  EXPECT_EQ(admission.available(), 30U);
  EXPECT_EQ(admission.waiting(), 0U);
}

TEST_F(AdmissionTest, ASmallRequestDoesNotOvertakeALargeOne) {
  ask("first", 60);
  ask("large", 60);
  ask("small", 10);
  EXPECT_THAT(admitted, ElementsAre("first"));
  release("first");
  EXPECT_THAT(admitted, ElementsAre("first", "large", "small"));
}

TEST_F(AdmissionTest, ANewcomerCannotTakeWhatWasJustReleased) {
  ask("first", 100);
  ask("waiter", 100);
  held.clear();
  ask("newcomer", 100);
  EXPECT_THAT(admitted, ElementsAre("first", "waiter"));
}

TEST_F(AdmissionTest, OneReleaseAdmitsOnlyAsManyAsFit) {
  for (const char* name : {"a", "b", "c", "d"}) {
    ask(name, admitted.empty() ? 100 : 40);
  }
  release("a");
  EXPECT_THAT(admitted, ElementsAre("a", "b", "c"));
}

TEST_F(AdmissionTest, GivesUpAtTheLimitAndLetsTheNextOneIn) {
  ask("first", 60);
  const StartedTask large = ask("large", 60);
  advance(5s);
  ask("small", 10);
  advance(15s - 1ms);
  EXPECT_FALSE(large.is_done());
  advance(1ms);
  ASSERT_TRUE(large.is_done());
  EXPECT_THAT([&] { large.get(); }, fails_with(ErrorKind::kBusy, "no room for a VM for 20 s"));
  EXPECT_THAT(admitted, ElementsAre("first", "small"));
}

TEST_F(AdmissionTest, TheLimitCountsFromWhenTheClientAsked) {
  ask("old but fits", 100, 1h);
  const StartedTask late = ask("late", 1, 15s);
  advance(5s);
  ASSERT_TRUE(late.is_done());
  EXPECT_THAT([&] { late.get(); }, fails_with(ErrorKind::kBusy, "no room"));
  EXPECT_THAT(admitted, ElementsAre("old but fits"));
}

TEST_F(AdmissionTest, ACancelledRequestLeavesTheQueueAndReservesNothing) {
  ask("first", 60);
  const StartedTask large = ask("large", 60);
  ask("small", 10);
  large.cancel();
  settle();
  EXPECT_THAT(admitted, ElementsAre("first", "small"));
  EXPECT_EQ(admission.reserved(), 70U);
  EXPECT_EQ(admission.waiting(), 0U);
}

TEST_F(AdmissionTest, RefusesAtOnceWhenTheQueueIsFull) {
  ask("first", 100);
  for (std::size_t i = 0; i < Admission::kMaxWaiting; ++i) {
    ask(std::to_string(i), 1);
  }
  const StartedTask extra = ask("extra", 1);
  ASSERT_TRUE(extra.is_done());
  EXPECT_THAT([&] { extra.get(); }, fails_with(ErrorKind::kBusy, "256 calls are waiting"));
  EXPECT_EQ(admission.waiting(), Admission::kMaxWaiting);
}

TEST_F(AdmissionTest, AVmLargerThanTheBudgetRunsAlone) {
  ask("small", 1);
  ask("huge", 500);
  ask("next", 1);
  release("small");
  EXPECT_THAT(admitted, ElementsAre("small", "huge"));
  EXPECT_EQ(admission.available(), 0U);
}

TEST_F(AdmissionTest, CountsAVmThatExistsAlreadyBeyondTheBudget) {
  ask("first", 80);
  held["adopted"] = admission.reserve_now(80);
  EXPECT_EQ(admission.reserved(), 160U);
  ask("next", 30);
  release("first");
  EXPECT_THAT(admitted, ElementsAre("first"));
  release("adopted");
  EXPECT_THAT(admitted, ElementsAre("first", "next"));
}

}  // namespace
}  // namespace mayfly::agent
