#include "devices/virtio/queue.h"

#include <deque>

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "tests/devices/driver.h"

namespace mayfly::devices::virtio {
namespace {

using tests::Descriptor;
using tests::kRamSize;
using tests::text_of;

constexpr std::uint16_t kNext = Descriptor::kNext;
constexpr std::uint16_t kWrite = Descriptor::kWrite;
constexpr std::uint16_t kTable = Descriptor::kTable;
constexpr std::uint64_t kSpare = 0x8000;

std::string read_rest(Reader& reader) {
  std::string bytes(reader.remaining(), '\0');
  EXPECT_TRUE(reader.read(std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

/// Whether the queue breaks on this chain. `table` is at kSpare.
bool is_refused(const std::vector<Descriptor>& chain, const std::vector<Descriptor>& table = {},
                std::uint64_t features = tests::kAllFeatures) {
  tests::Ram ram;
  tests::Ring ring(ram, 0, 16);
  for (std::size_t i = 0; i < chain.size(); ++i) {
    ring.set_descriptor(i, chain[i]);
  }
  ram.put(kSpare, base::as_text(std::as_bytes(std::span(table))));
  ring.offer_head(0);
  Queue queue(ram, ring.layout(), features);
  return !queue.pop() && queue.broken();
}

TEST(Queue, RefusesABufferThatLeavesRamOrWraps) {
  EXPECT_FALSE(is_refused({{kRamSize - 8, 8}}));
  EXPECT_TRUE(is_refused({{kRamSize - 8, 9}}));
  EXPECT_TRUE(is_refused({{kRamSize, 1, kWrite}}));
  EXPECT_TRUE(is_refused({{~std::uint64_t{0} - 3, 8}}));
  EXPECT_TRUE(is_refused({{kRamSize - 16, 32, kTable}}));
}

TEST(Queue, RefusesABufferThatFollowsAnotherOutOfRam) {
  EXPECT_FALSE(is_refused({{kRamSize - 16, 8, kNext, 1}, {kRamSize - 8, 8}}));
  EXPECT_TRUE(is_refused({{kRamSize - 16, 8, kNext, 1}, {kRamSize - 8, 9}}));
}

TEST(Cursor, JoinsAdjacentBuffersUnlessARegionEndsBetweenThem) {
  base::GuestMemory memory({{{0}, base::kPageSize}, {{base::kPageSize}, base::kPageSize}});
  Reader reader;
  for (const std::uint64_t start : {4080, 4088, 4096}) {
    ASSERT_TRUE(reader.append(memory, {start}, 8));
  }
  const auto parts = reader.peek(100);
  ASSERT_EQ(parts.size(), 2U);
  EXPECT_EQ(parts[0].size(), 16U);
  EXPECT_EQ(parts[1].size(), 8U);
}

TEST(Queue, RefusesAChainThatLoops) {
  EXPECT_TRUE(is_refused({{kSpare, 1, kNext, 1}, {kSpare, 1, kNext, 0}}));
  EXPECT_TRUE(is_refused({{kSpare, 0, kNext, 0}}));
  EXPECT_TRUE(is_refused({{kSpare, 16, kTable}}, {{kSpare, 1, kNext, 0}}));
  EXPECT_TRUE(is_refused({{kSpare, 16, kTable}}, {{kSpare, 16, kTable}}));
}

TEST(Queue, RefusesAChainThatBreaksTheRulesOfItsShape) {
  EXPECT_TRUE(is_refused({{kSpare, 1, kNext, 16}}));
  EXPECT_TRUE(is_refused({{kSpare, 1, kWrite | kNext, 1}, {kSpare, 1}}));
  EXPECT_TRUE(is_refused({{kSpare, 0, kTable}}));
  EXPECT_TRUE(is_refused({{kSpare, 17, kTable}}, {{kSpare, 1}}));
  EXPECT_TRUE(is_refused({{kSpare, 16, kTable | kNext, 1}, {kSpare, 1}}, {{kSpare, 1}}));
  EXPECT_TRUE(is_refused({{kSpare, 16, kTable}}, {{kSpare, 1}}, ~tests::kIndirect));
  EXPECT_FALSE(is_refused({{kSpare, 1, kNext, 1}, {kSpare, 16, kTable}}, {{kSpare, 1}}));
}

TEST(Queue, RefusesALayoutThatIsMisalignedOrLeavesRam) {
  tests::Ram ram;
  const auto breaks = [&](const QueueLayout& layout) { return Queue(ram, layout, 0).broken(); };
  EXPECT_FALSE(breaks({4, {0}, {64}, {kRamSize - 40}}));
  EXPECT_TRUE(breaks({4, {0}, {64}, {kRamSize - 36}}));
  EXPECT_TRUE(breaks({4, {8}, {128}, {256}}));
  EXPECT_TRUE(breaks({4, {0}, {65}, {256}}));
  EXPECT_TRUE(breaks({4, {~std::uint64_t{15}}, {64}, {256}}));
  for (const std::uint32_t size : {0, 3, 512, 65536}) {
    EXPECT_TRUE(breaks({size, {0}, {0x10000}, {0x20000}})) << size;
  }
}

struct QueueTest : testing::Test {
  tests::Ram ram;
  tests::Ring ring{ram, 0, 16};
  Queue queue{ram, ring.layout(), tests::kAllFeatures};
};

TEST_F(QueueTest, AcceptsTheLongestChainAndNoLonger) {
  ring.offer({}, std::vector<std::uint32_t>(kMaxQueueSize, 1), true);
  EXPECT_EQ(queue.pop()->writer().remaining(), kMaxQueueSize);
  ring.offer({}, std::vector<std::uint32_t>(kMaxQueueSize + 1, 1), true);
  EXPECT_FALSE(queue.pop());
  EXPECT_TRUE(queue.broken());
}

TEST_F(QueueTest, RefusesMoreOffersThanItHasRoomFor) {
  for (int i = 0; i < 17; ++i) {
    ring.offer({"x"}, {});
  }
  EXPECT_FALSE(queue.pop());
  EXPECT_TRUE(queue.broken());
}

TEST_F(QueueTest, IgnoresChangesToADescriptorAfterItWasChecked) {
  ring.offer({"before"}, {4});
  auto chain = queue.pop();
  ring.set_descriptor(0, {kRamSize, 1 << 30});
  ring.set_descriptor(1, {kRamSize, 1 << 30, kWrite});
  EXPECT_EQ(read_rest(chain->reader()), "before");
  EXPECT_EQ(chain->writer().write(base::bytes_in("too long")), 4U);
}

TEST_F(QueueTest, InterruptsOnlyWhenTheDriverWaits) {
  const auto serve_one = [&] {
    ring.offer({"x"}, {});
    queue.complete(*queue.pop());
    return queue.publish();
  };
  EXPECT_TRUE(serve_one());
  EXPECT_FALSE(serve_one()) << "the driver has yet to look at the first";
  while (ring.take()) {
  }
  EXPECT_FALSE(queue.publish());
  EXPECT_TRUE(serve_one());

  queue = Queue(ram, ring.layout(), 0, queue.position());
  EXPECT_TRUE(serve_one());
  ram.put(ring.layout().available.value, text_of(std::uint16_t{1}));
  EXPECT_FALSE(serve_one());
}

TEST_F(QueueTest, AsksForANotificationOnlyOnceItIsEmpty) {
  ring.offer({"x"}, {});
  EXPECT_TRUE(ring.should_notify());
  EXPECT_TRUE(queue.pop());
  ring.offer({"x"}, {});
  EXPECT_FALSE(ring.should_notify());
  EXPECT_TRUE(queue.pop());
  EXPECT_FALSE(queue.pop());
  ring.offer({"x"}, {});
  EXPECT_TRUE(ring.should_notify());
}

TEST_F(QueueTest, CarriesOnWhenItsIndexesWrap) {
  ring.set_descriptor(0, {kSpare, 1});
  for (int i = 0; i < 66'000; ++i) {
    ring.offer_head(0);
    queue.renew_budget();
    queue.complete(queue.pop().value());
    ASSERT_TRUE(queue.publish() && ring.take()) << i;
  }
}

TEST(Queue, BehavesLikeAListOfByteStrings) {
  struct Job {
    std::string request;
    std::size_t room = 0;
  };
  EXPECT_TRUE(rc::check([] {
    const auto below = [](std::size_t limit) {
      return *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, limit));
    };
    tests::Ram ram;
    tests::Ring ring(ram, 0, 32);
    Queue queue(ram, ring.layout(), tests::kIndirect | (below(2) == 0 ? 0 : tests::kEventIndex));
    std::deque<Job> model;
    for (std::size_t step = 0; step < 40; ++step) {
      if (model.size() < 4 && below(2) == 0) {
        Job& job = model.emplace_back();
        std::vector<std::string> out(below(4));
        std::vector<std::uint32_t> in(1 + below(3));
        for (std::string& part : out) {
          job.request += part = tests::pattern(below(40), step);
        }
        for (std::uint32_t& size : in) {
          job.room += size = below(40);
        }
        ring.offer(out, in, below(2) == 0);
        continue;
      }
      auto chain = queue.pop();
      RC_ASSERT(chain.has_value() == !model.empty());
      if (chain && below(4) == 0) {
        queue.put_back();
      } else if (chain) {
        const std::size_t skipped = below(model[0].request.size() + 1);
        const std::string reply = tests::pattern(below(100), step);
        chain->reader().skip(skipped);
        RC_ASSERT(read_rest(chain->reader()) == model[0].request.substr(skipped));
        chain->writer().write(base::bytes_in(reply));
        queue.complete(std::move(*chain));
        RC_ASSERT(!ring.take());
        RC_ASSERT(queue.publish());
        RC_ASSERT(ring.take().value() == reply.substr(0, model[0].room));
        model.pop_front();
      }
    }
  }));
}

}  // namespace
}  // namespace mayfly::devices::virtio
