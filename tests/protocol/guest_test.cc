#include "protocol/guest.h"

#include "tests/support/errors.h"

namespace mayfly::protocol::guest {
namespace {

using namespace std::literals;
using tests::fails_with;
using enum base::ErrorKind;

std::string encode(const Message& message) {
  std::string bytes;
  append_message(bytes, message);
  return bytes;
}

template <typename T>
T round_trip(const T& message) {
  FrameReader reader;
  reader.feed(encode(message));
  return std::get<T>(decode_message(reader.next().value()));
}

TEST(GuestProtocol, NeverRenumbersAMessage) {
  const std::vector<Message> in_order = {
      Hello{},  Wake{},        Prepare{},      File{},   Data{},    Code{},   guest::Run{},
      Stdin{},  StdinEnd{},    Started{},      Stdout{}, Stderr{},  Result{}, Exit{},
      Done{},   Failure{},     Ping{},         Freeze{}, Confine{}, Resize{}, Exec{},
      Cancel{}, OpenSession{}, CloseSession{}, Cell{},   Put{},     Get{},    Stat{},
      List{},   Remove{},      Entry{},        Dial{},   Symlink{}, Held{}};
  ASSERT_EQ(in_order.size(), std::variant_size_v<Message>);
  for (std::size_t type = 0; type < in_order.size(); ++type) {
    EXPECT_EQ(encode(in_order[type])[4], static_cast<char>(type));
  }
}

TEST(GuestProtocol, KeepsTheBytesThatOldGuestsRead) {
  EXPECT_EQ(encode(Hello{}).substr(5), "\xa1\x67version\x01");
  EXPECT_EQ(encode(Stdout{"\xff\0"s}).substr(5), "\xff\0"s);
  EXPECT_EQ(encode(Exit{124, true}).substr(5), "\xa2\144code\x18\x7c\x69timed_out\xf5");
  EXPECT_EQ(encode(guest::Run{Language::kShell, "a", {"b"}, {{"c", "d"}}, 5ms}).substr(5),
            "\xa5\144args\x81\141b\143env\xa1\141c\141d\150filename\141a\150language\145shell"
            "\152timeout_ms\x05");
}

TEST(GuestProtocol, CarriesAWakeToTheNanosecond) {
  Wake sent{.now = std::chrono::system_clock::time_point(1'800'000'000'123'456'789ns),
            .sandbox_id = "sb-1",
            .link = Link::kNone,
            .certificate = "PEM"};
  sent.entropy.back() = std::byte{0xff};
  const Wake received = round_trip(sent);
  EXPECT_EQ(received.entropy, sent.entropy);
  EXPECT_TRUE(received.now == sent.now);
  EXPECT_EQ(received.sandbox_id, "sb-1");
  EXPECT_EQ(received.link, Link::kNone);
  EXPECT_EQ(received.certificate, "PEM");
}

TEST(GuestProtocol, CarriesEveryFieldOfARun) {
  const guest::Run sent{Language::kNode, "a b.js", {"", "x"}, {{"K", "v=\n"}}, 25s};
  const guest::Run received = round_trip(sent);
  EXPECT_EQ(received.language, sent.language);
  EXPECT_EQ(received.filename, sent.filename);
  EXPECT_EQ(received.args, sent.args);
  EXPECT_EQ(received.env, sent.env);
  EXPECT_EQ(received.timeout.count(), 25'000);
}

TEST(GuestProtocol, CarriesListsResultsAndFailures) {
  EXPECT_THAT(round_trip(Prepare{{"numpy"}}).preload, testing::ElementsAre("numpy"));
  EXPECT_EQ(round_trip(Result{{{"text/plain", "a\0b"s}}}).formats.at("text/plain"), "a\0b"s);
  const Failure failure = round_trip(Failure{kTooLarge, "full"});
  EXPECT_EQ(failure.kind, kTooLarge);
  EXPECT_EQ(failure.message, "full");
}

TEST(GuestProtocol, CarriesAPathThatIsNotUtf8) {
  const File received = round_trip(File{"caf\xe9", true});
  EXPECT_EQ(received.path, "caf\xe9");
  EXPECT_TRUE(received.executable);
}

TEST(GuestProtocol, SkipsFieldsFromALaterRelease) {
  EXPECT_EQ(std::get<Hello>(decode_message({0, "\xa2\x63new\x80\x67version\x02"})).version, 2U);
}

TEST(GuestProtocol, RefusesAFrameThatIsNoMessage) {
  EXPECT_THAT([] { decode_message({200, ""}); }, fails_with(kInvalid, "type 200"));
  EXPECT_THAT([] { decode_message({0, "\xa1\x67ver"}); }, fails_with(kInvalid, "malformed"));
  EXPECT_THAT([] { decode_message({0, "\xa0"}); }, fails_with(kInvalid, "version"));
  EXPECT_THAT([] { decode_message({1, "\xa1\147entropy\x41x"}); },
              fails_with(kInvalid, "64 bytes"));
  EXPECT_THAT([] { decode_message({6, "\xa1\150language\141c"}); },
              fails_with(kInvalid, "language"));
  EXPECT_THAT([] { decode_message({13, "\xa1\144code\x19\1\1"}); },
              fails_with(kInvalid, "0 to 255"));
}

}  // namespace
}  // namespace mayfly::protocol::guest
