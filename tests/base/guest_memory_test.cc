#include "base/guest_memory.h"

#include <rapidcheck.h>

#include "base/units.h"
#include "tests/support/errors.h"

namespace mayfly::base {
namespace {

std::uint64_t below(std::uint64_t limit) {
  return *rc::gen::resize(100, rc::gen::inRange<std::uint64_t>(0, limit));
}

TEST(GuestMemory, RefusesRangesThatWrap) {
  const GuestMemory memory({{{0}, kPageSize}});
  EXPECT_TRUE(memory.slice({1}, kPageSize - 1));
  EXPECT_FALSE(memory.slice({1}, ~std::size_t{0}));
  EXPECT_FALSE(memory.slice({~std::uint64_t{0}}, 2));
}

TEST(GuestMemory, RefusesRegionsThatOverlapOrAreNotWholePages) {
  const auto refused = tests::fails_with(ErrorKind::kInvalid, "cannot place");
  EXPECT_THAT([] { GuestMemory({{{0}, 2 * kPageSize}, {{kPageSize}, kPageSize}}); }, refused);
  EXPECT_THAT([] { GuestMemory({{{0}, 100}}); }, refused);
  EXPECT_THAT([] { GuestMemory({{{0 - kPageSize}, 2 * kPageSize}}); }, refused);
}

TEST(GuestMemory, AgreesWithAListOfPages) {
  EXPECT_TRUE(rc::check([] {
    // For each page of the guest's address space, its number in RAM, or -1 in a hole.
    std::vector<int> pages;
    std::vector<GuestMemory::Region> regions(1 + below(3));
    int count = 0;
    for (auto& [start, size] : regions) {
      pages.resize(pages.size() + 1 + below(2), -1);
      start = {pages.size() * kPageSize};
      for (std::uint64_t left = 1 + below(50); left > 0; --left, size += kPageSize) {
        pages.push_back(count++);
      }
    }
    pages.resize(pages.size() + 5, -1);
    GuestMemory memory(regions);
    std::vector<std::uint64_t> written((count + 63) / 64);

    for (int step = 0; step < 20; ++step) {
      const std::uint64_t start = below(pages.size() - 4) * kPageSize + below(2) * (kPageSize - 1);
      const std::uint64_t size = std::max<std::uint64_t>(below(3) * kPageSize + below(3), 1);
      const auto touched =
          std::span(pages).first((start + size - 1) / kPageSize + 1).subspan(start / kPageSize);
      const bool inside = std::ranges::count(touched, -1) == 0;
      const bool writing = below(2) == 0;
      std::optional<std::span<const std::byte>> slice = memory.slice({start}, size);
      if (writing) {
        slice = memory.writable_slice({start}, size);
      }
      RC_ASSERT(slice.has_value() == inside);
      if (inside) {
        const std::size_t offset = slice->data() - memory.mapping().bytes().data();
        RC_ASSERT(offset == touched[0] * kPageSize + start % kPageSize);
        RC_ASSERT(slice->size() == size);
        for (const int page : touched) {
          written[page / 64] |= std::uint64_t{writing} << (page % 64);
        }
      }
      RC_ASSERT(memory.written() == written);
    }
    memory.clear_written();
    RC_ASSERT(memory.written() == std::vector<std::uint64_t>(written.size()));
  }));
}

}  // namespace
}  // namespace mayfly::base
