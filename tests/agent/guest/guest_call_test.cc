// The agent against guests that have replaced mayfly-guest with something of their own.

#include "agent/guest/guest_call.h"

#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using namespace protocol::guest;
using base::ErrorKind;
using testing::HasSubstr;
using testing::Optional;
using tests::fails_with;

class NoInput : public Input {
 public:
  Task<std::optional<Message>> next_file_part() override { co_return std::nullopt; }
  Task<Message> next_input() override { co_return StdinEnd(); }
};

std::string encoded(const std::vector<Message>& messages) {
  std::string bytes;
  for (const Message& message : messages) {
    append_message(bytes, message);
  }
  return bytes;
}

class Conversations : public testing::Test {
 protected:
  /// The guest says `script`, and then `refrain` for as long as anyone listens.
  void hold(std::string script, std::string refrain = "") {
    auto [ours, theirs] = base::make_socket_pair();
    Stream guest(std::move(theirs));
    NoInput input;
    GuestCall guest_call(
        GuestChannel(Stream(std::move(ours))), job, input,
        [this](Event event) { return keep(std::move(event)); }, limits);
    run_loop(first_of(talk(guest_call), play(guest, std::move(script), std::move(refrain))));
    outcome = guest_call.outcome();
  }

  Job job{.opening = {protocol::guest::Run()}, .timeout = 1h, .wants_artifacts = true};
  GuestCall::Limits limits{.disk_bytes = 1000, .answer_limit = 1h, .grace = 0s};
  Clock::duration client_delay{};
  bool guest_hangs_up = false;

  std::optional<std::string> let_down;
  Outcome outcome;
  std::string out;
  std::string err;
  std::size_t events = 0;

 private:
  Task<> talk(GuestCall& guest_call) { let_down = co_await guest_call.run(); }

  Task<> play(Stream& guest, std::string script, std::string refrain) const {
    co_await guest.write(script);
    while (!refrain.empty()) {
      co_await guest.write(refrain);
    }
    if (guest_hangs_up) {
      guest.shut_down(SHUT_WR);
    }
    co_await until_cancelled();
  }

  Task<> keep(Event event) {
    ++events;
    out += std::holds_alternative<Stdout>(event) ? std::get<Stdout>(event).bytes : "";
    err += std::holds_alternative<Stderr>(event) ? std::get<Stderr>(event).bytes : "";
    if (client_delay > 0s) {
      co_await sleep_for(client_delay);
    }
  }
};

TEST_F(Conversations, PassesOnWhatAnHonestGuestSays) {
  hold(encoded({Started(), Stdout{"42\n"}, Exit{.code = 3}, File{"a/b"}, Data{"x"}, Done()}));
  EXPECT_EQ(let_down, std::nullopt);
  EXPECT_EQ(out, "42\n");
  EXPECT_EQ(outcome.exit_code, 3);
  EXPECT_EQ(events, 3U);
}

TEST_F(Conversations, GivesUpOnAGuestThatNeverAnswers) {
  limits.answer_limit = 10ms;
  hold("");
  EXPECT_THAT(let_down, Optional(HasSubstr("did not answer")));
}

TEST_F(Conversations, NoticesAGuestThatHangsUp) {
  guest_hangs_up = true;
  hold(encoded({Started(), Stdout{"a"}}));
  EXPECT_THAT(let_down, Optional(HasSubstr("closed its connection")));
}

TEST_F(Conversations, EnforcesTheTimeoutItself) {
  job.timeout = 10ms;
  hold(encoded({Started(), Stdout{"so far"}}));
  EXPECT_TRUE(outcome.timed_out);
  EXPECT_EQ(outcome.exit_code, 124);
  EXPECT_EQ(out, "so far");
}

TEST_F(Conversations, NamesTheTimeoutThatTheCodeMet) {
  job.timeout = 25s;
  hold(encoded({Started(), Stderr{"half"}, Exit{.timed_out = true}, Done()}));
  EXPECT_EQ(err, "half\nmayfly: out of time: the code was stopped at its timeout of 25 s\n");
}

TEST_F(Conversations, MarksAResultWhoseFilesWereStillBeingWritten) {
  hold(encoded({Started(), Exit{.has_unfinished_files = true}, Done()}));
  EXPECT_TRUE(outcome.truncated);
}

TEST_F(Conversations, RefusesAResultOfVeryManyFormats) {
  Result result;
  while (result.formats.size() < 1000) {
    result.formats[std::to_string(result.formats.size())];
  }
  EXPECT_THAT([&] { hold(encoded({Started(), result})); },
              fails_with(ErrorKind::kGuestFailed, "more than 256 values"));
}

TEST_F(Conversations, EndsAFloodThatHidesBehindASlowClient) {
  job.timeout = 50ms;
  client_delay = 1ms;
  hold(encoded({Started()}), encoded({Stdout{std::string(60'000, 'y')}}));
  EXPECT_TRUE(outcome.timed_out);
}

TEST_F(Conversations, DoesNotHoldASlowClientAgainstTheGuest) {
  job.timeout = 100ms;
  client_delay = 150ms;
  hold(encoded({Started(), Stdout{"a"}, Stdout{"b"}, Exit(), Done()}));
  EXPECT_FALSE(outcome.timed_out);
  EXPECT_EQ(out, "ab");
}

TEST_F(Conversations, DoesNotHoldASaveAgainstTheGuest) {
  // The guest's time stands still for the first 200 ms, and it then has 10 ms to answer.
  const Clock::time_point resumed = Clock::now() + 200ms;
  limits.answer_limit = 10ms;
  limits.now = [&] { return std::max(Clock::now(), resumed); };
  hold("");
  EXPECT_THAT(let_down, Optional(HasSubstr("did not answer")));
  EXPECT_GE(Clock::now(), resumed);
}

TEST_F(Conversations, GivesUpOnAGuestThatStallsInAFile) {
  limits = {.disk_bytes = base::kGiB, .answer_limit = 500ms};
  // If each file bought time that could be saved up, these would be worth over three minutes.
  hold(encoded({Started(), Exit()}) + encoded(std::vector<Message>(kMaxArtifacts, File{"a"})));
  EXPECT_THAT(let_down, Optional(HasSubstr("while it sent its files")));
}

TEST_F(Conversations, RefusesPathsThatLeaveTheWorkspace) {
  for (const char* path : {"../x", "/etc/passwd", "a/../../x", "a//b", "a/", ".", ""}) {
    EXPECT_THAT([&] { hold(encoded({Started(), Exit(), File{path}})); },
                fails_with(ErrorKind::kGuestFailed, "named a file"));
  }
}

TEST_F(Conversations, RefusesMessagesOutOfOrder) {
  for (const std::vector<Message>& script : {std::vector<Message>{Stdout{"a"}},
                                             {Started(), Started()},
                                             {Started(), Done()},
                                             {Started(), Hello()},
                                             {Started(), Exit(), File{"a"}, Data()},
                                             {Started(), Exit(), Data{"a"}}}) {
    EXPECT_THAT([&] { hold(encoded(script)); },
                fails_with(ErrorKind::kGuestFailed, "broke the protocol"));
  }
  EXPECT_THAT([&] { hold("\xff\xff\xff\xff\x01"); },
              fails_with(ErrorKind::kGuestFailed, "broke the protocol"));
}

TEST_F(Conversations, RefusesMoreContentThanTheDiskHolds) {
  EXPECT_THAT([&] { hold(encoded({Started(), Exit(), File{"a"}}), encoded({Data{"0123"}})); },
              fails_with(ErrorKind::kTooLarge, "more than the disk"));
}

TEST_F(Conversations, SaysWhenItLeavesFilesOut) {
  hold(encoded({Started(), Exit()}), encoded({File{"a"}}));
  EXPECT_TRUE(outcome.truncated);
  EXPECT_THAT(err, HasSubstr("files past the first 10000"));
  EXPECT_EQ(events, kMaxArtifacts + 1);
}

TEST_F(Conversations, DoesNotLetAGuestPoseAsTheHostOrDriveATerminal) {
  EXPECT_THAT([&] { hold(encoded({Failure{ErrorKind::kCorrupt, "\x1b[2J"}})); },
              fails_with(ErrorKind::kGuestFailed, "\\x1b[2J"));
}

}  // namespace
}  // namespace mayfly::agent
