#include "agent/hosting/rehearsal.h"

#include "tests/agent/hosting/hosted_fixture.h"

namespace mayfly::agent::hosting {
namespace {

using base::kPageSize;
using testing::ElementsAre;
using testing::IsEmpty;

class Rehearsal : public HostedFixture {
 protected:
  Rehearsal() {
    host.spawner.behaviour.on_request = [this](FakeVmm&, const protocol::control::Request& sent) {
      const auto* restore = std::get_if<protocol::control::Restore>(&sent);
      if (restore != nullptr && restore->working_set) {
        (restore->paused ? pooled_set : unpooled_set) =
            snapshot::unpack_working_set(restore->working_set, kFakeMemoryBytes);
      }
    };
  }
  /// The agent outlives this part of the fixture, and may still restore VMs.
  void TearDown() override { host.spawner.behaviour.on_request = {}; }

  /// From now on the server only notes the methods that it is sent, and answers if it is told to.
  Task<int> listen(bool answers, FakeProcess& process) {
    while (true) {
      const std::optional<std::string> line = co_await process.read_line();
      if (!line) {
        co_return 0;
      }
      const Message message = parse_message(*line);
      heard.push_back(message.method);
      if (answers && message.kind == Message::Kind::kRequest) {
        const std::string output = "a log line\n" + result_of(message.id, "{}").text() + "\n";
        co_await process.print(output);
      }
    }
  }

  void let_server(bool answers) {
    host.spawner.behaviour.program = std::bind_front(&Rehearsal::listen, this, answers);
  }

  static constexpr const char* kSpec = R"({"isolation": "call"})";
  std::vector<std::string> heard;
  /// As the last restore of each kind was given them.
  snapshot::WorkingSet pooled_set;
  snapshot::WorkingSet unpooled_set;
};

TEST_F(Rehearsal, HappensOnceAndCallsNoTool) {
  const McpClient client = connect(kSpec);
  client.call("write", "private");
  let_server(true);
  advance(Snapshots::kRehearsalDelay);
  EXPECT_THAT(heard, ElementsAre("initialize", "notifications/initialized", "tools/list"));

  client.ask("tools/list");
  heard.clear();
  advance(Snapshots::kRehearsalDelay);
  EXPECT_THAT(heard, IsEmpty());
}

TEST_F(Rehearsal, HasItsPagesMappedAheadButItsReadsOnlyInThePool) {
  const McpClient client = connect(kSpec);
  advance(Pool::kHotFor);
  EXPECT_EQ(client.call("count"), "1");
  EXPECT_EQ(client.call("count"), "1");
  settle();
  const snapshot::WorkingSet touched{.read = {{kPageSize, 2 * kPageSize}},
                                     .written = {{0, kPageSize}}};
  EXPECT_EQ(pooled_set, touched);
  EXPECT_EQ(unpooled_set, snapshot::WorkingSet{.written = touched.written});
}

TEST_F(Rehearsal, OfAServerThatDoesNotAnswerEndsAndLeavesItUsable) {
  const McpClient client = connect(kSpec);
  let_server(false);
  advance(Snapshots::kRehearsalDelay + Snapshots::kRehearsalLimit);
  EXPECT_THAT(heard, ElementsAre("initialize"));
  for (const auto& vmm : host.spawner.vmms()) {
    EXPECT_THAT(vmm->guest.sandbox_id, IsEmpty());
  }

  host.spawner.behaviour.program = std::bind_front(&FakeServer::run, &server);
  EXPECT_EQ(client.call("count"), "1");
  EXPECT_EQ(unpooled_set, snapshot::WorkingSet());
}

}  // namespace
}  // namespace mayfly::agent::hosting
