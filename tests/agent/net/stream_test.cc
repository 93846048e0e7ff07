#include "agent/net/stream.h"

#include <gmock/gmock.h>

#include "tests/agent/net/loopback.h"

namespace mayfly::agent {
namespace {

Task<> read_to_end(Stream& stream, std::string& all) {
  for (std::string_view piece = "?"; !piece.empty(); all += piece) {
    piece = co_await stream.read();
  }
}

Task<> write_and_end(Stream& stream, std::string_view bytes) {
  const bool is_written = co_await stream.write(bytes);
  EXPECT_TRUE(is_written);
  co_await stream.end_writing();
}

class Streams : public Loopback {
 protected:
  using Scenario = Task<> (*)(Stream& client, Stream& server);

  void play(Scenario scenario) {
    run(connect_and_play(scenario), [this](Stream stream) { return hold(std::move(stream)); });
  }

 private:
  Task<> hold(Stream stream) {
    server_.emplace(std::move(stream));
    accepted_.notify();
    co_return;
  }

  Task<> connect_and_play(Scenario scenario) {
    Stream stream = co_await client.dial(url);
    while (!server_) {
      co_await accepted_.wait();
    }
    EXPECT_EQ(stream.is_tls(), GetParam());
    co_await scenario(stream, server_.value());
  }

  std::optional<Stream> server_;
  Signal accepted_;
};

INSTANTIATE_TEST_SUITE_P(WithAndWithoutTls, Streams, testing::Bool());

TEST_P(Streams, CarryMoreThanTheSocketsHoldInBothDirectionsAtOnce) {
  play([](Stream& near, Stream& far) -> Task<> {
    std::string sent;
    for (int i = 0; sent.size() < 16 * base::kMiB; ++i) {
      sent.append(1001, static_cast<char>(i));
    }
    std::string echoed;
    co_await both(copy_stream(far, far),
                  both(write_and_end(near, sent), read_to_end(near, echoed)));
    EXPECT_TRUE(echoed == sent);
    EXPECT_FALSE(near.was_cut_short());
    EXPECT_FALSE(near.is_broken());
  });
}

TEST_P(Streams, KnowTheAddressOfTheClient) {
  play([](Stream&, Stream& far) -> Task<> {
    EXPECT_EQ(far.peer_address(), "127.0.0.1");
    co_return;
  });
}

TEST_P(Streams, ReadNoMoreThanTheLimit) {
  play([](Stream& near, Stream& far) -> Task<> {
    co_await write_and_end(near, "abcde");
    const std::string_view first = co_await far.read(2);
    EXPECT_EQ(first, "ab");
    std::string rest;
    co_await read_to_end(far, rest);
    EXPECT_EQ(rest, "cde");
  });
}

TEST_P(Streams, DeliverExactlyWhatCancelledWritesTook) {
  play([](Stream& near, Stream& far) -> Task<> {
    const std::string block(protocol::kChunkSize, 'x');
    std::size_t taken = 0;
    for (bool in_time = true; in_time;) {
      std::size_t count = 0;
      in_time = co_await within(std::chrono::milliseconds(20), into(count, near.write_some(block)));
      taken += count;
    }
    std::string received;
    co_await both(write_and_end(near, "!"), read_to_end(far, received));
    EXPECT_EQ(received.size(), taken + 1);
    EXPECT_TRUE(received.ends_with("x!"));
  });
}

TEST_P(Streams, ReadWhileThePeerLeavesACancelledWriteUnread) {
  play([](Stream& near, Stream& far) -> Task<> {
    const std::string block(protocol::kChunkSize, 'x');
    for (bool is_written = true; is_written;) {
      is_written = co_await near.write_within(std::chrono::milliseconds(100), block);
    }
    std::string received;
    co_await both(read_to_end(near, received), write_and_end(far, "too large"));
    EXPECT_EQ(received, "too large");
  });
}

TEST_P(Streams, ReportAPeerThatHasGoneWithoutThrowing) {
  play([](Stream& near, Stream& far) -> Task<> {
    far.set_reset_on_close(true);
    far.close();
    co_await near.until_hung_up();
    const bool is_written = co_await near.write("anyone?");
    EXPECT_FALSE(is_written);
    EXPECT_TRUE(near.is_broken());
  });
}

TEST_P(Streams, TellWhenTlsEndsWithoutItsClosingMessage) {
  play([](Stream& near, Stream& far) -> Task<> {
    co_await far.write("part");
    far.shut_down(SHUT_WR);
    std::string received;
    co_await read_to_end(near, received);
    EXPECT_EQ(received, "part");
    EXPECT_EQ(near.was_cut_short(), near.is_tls());
  });
}

TEST_P(Streams, AreStaleOnlyOnceThePeerHasSpokenOutOfTurn) {
  play([](Stream& near, Stream& far) -> Task<> {
    // Under TLS, the server has sent session tickets by now.
    co_await far.until_delivered();
    EXPECT_FALSE(near.is_stale());
    co_await far.write("?");
    co_await far.until_delivered();
    EXPECT_TRUE(near.is_stale());
  });
}

}  // namespace
}  // namespace mayfly::agent
