#include "protocol/frame.h"

#include <utility>
#include <vector>

#include "tests/support/errors.h"

namespace mayfly::protocol {
namespace {

using namespace std::string_view_literals;
using tests::fails_with;

TEST(Frame, IsALittleEndianLengthThenATypeThenThePayload) {
  std::string bytes;
  append_frame(bytes, {7, "abc"});
  EXPECT_EQ(bytes, "\3\0\0\0\7abc"sv);
}

TEST(FrameReader, FindsTheSameFramesHoweverTheStreamIsCut) {
  using Frames = std::vector<std::pair<int, std::string>>;
  const Frames sent = {{0, ""}, {255, std::string(300, '\0')}, {1, "x"}, {2, ""}};
  std::string stream;
  for (const auto& [type, payload] : sent) {
    append_frame(stream, {static_cast<std::uint8_t>(type), payload});
  }
  for (std::size_t step = 1; step <= stream.size(); ++step) {
    FrameReader reader;
    Frames received;
    for (std::size_t start = 0; start < stream.size(); start += step) {
      reader.feed(std::string_view(stream).substr(start, step));
      while (const auto frame = reader.next()) {
        received.emplace_back(frame->type, frame->payload);
      }
    }
    ASSERT_EQ(received, sent) << "in pieces of " << step;
    ASSERT_TRUE(reader.empty());
  }
}

TEST(FrameReader, KnowsWhenAFrameIsCutShort) {
  FrameReader reader;
  reader.feed("\3\0\0\0\7ab"sv);
  EXPECT_FALSE(reader.next());
  EXPECT_FALSE(reader.empty());
}

TEST(FrameReader, RefusesAnOversizedFrameFromItsHeaderAlone) {
  FrameReader reader;
  reader.feed("\1\0\0\1\0"sv);
  EXPECT_THAT([&] { reader.next(); }, fails_with(base::ErrorKind::kTooLarge, "16777217"));
}

TEST(Frame, CarriesTheLargestPayloadAndNoMore) {
  std::string payload(kMaxFramePayload, 'x');
  std::string stream;
  append_frame(stream, {0, payload});
  FrameReader reader;
  reader.feed(stream);
  EXPECT_EQ(reader.next().value().payload.size(), kMaxFramePayload);

  payload += 'x';
  EXPECT_THAT([&] { append_frame(stream, {0, payload}); },
              fails_with(base::ErrorKind::kTooLarge, "limit"));
}

}  // namespace
}  // namespace mayfly::protocol
