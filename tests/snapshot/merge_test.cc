#include "snapshot/merge.h"

#include <algorithm>

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "base/units.h"
#include "snapshot/memory.h"

namespace mayfly::snapshot {
namespace {

using base::kPageSize;

constexpr std::uint64_t kPages = 200;

std::vector<LayerIndex> layers_of(const std::vector<std::uint64_t>& pages) {
  std::vector<LayerIndex> stack;
  for (const std::uint64_t count : pages) {
    stack.push_back({.extents = {{.size = count * kPageSize}}});
  }
  return stack;
}

TEST(Merge, TakesTheNewestLayersUpToOneThatIsLarger) {
  EXPECT_EQ(count_to_merge(layers_of({1, 1, 1, 1})), 4U);
  EXPECT_EQ(count_to_merge(layers_of({1, 100, 3, 2, 1})), 3U);
  EXPECT_EQ(count_to_merge(layers_of({100, 10, 1})), 2U);
}

TEST(Merge, LeavesAStackThatHoldsTheSame) {
  EXPECT_TRUE(rc::check([] {
    std::vector<std::byte> ram(kPages * kPageSize);
    std::vector<base::Fd> files;
    std::vector<LayerIndex> stack;
    for (int layer = *rc::gen::inRange(3, 8); layer > 0; --layer) {
      PageSet written;
      for (int run = *rc::gen::inRange(0, 6); run > 0; --run) {
        const auto first = *rc::gen::resize(100, rc::gen::inRange<std::uint64_t>(0, kPages));
        const auto count = *rc::gen::inRange<std::uint64_t>(1, kPages - first + 1);
        const auto bytes = std::span(ram).subspan(first * kPageSize, count * kPageSize);
        std::ranges::fill(bytes, std::byte(*rc::gen::element(0, layer * 8 + run)));
        written.add({first * kPageSize, count * kPageSize});
      }
      files.push_back(base::make_memory_file("layer"));
      stack.push_back(write_memory_layer(files.back(), ram, written,
                                         stack.empty() ? LayerId::kNone : stack.back().id));
    }

    const auto count = *rc::gen::inRange<std::size_t>(2, stack.size());
    base::Fd merged = base::make_memory_file("merged");
    merge_layers(std::span(files).last(count), std::span(stack).last(count), merged);
    files.resize(files.size() - count);
    files.push_back(std::move(merged));

    const auto shorter = read_layer_stack(files, LayerKind::kMemory, ram.size(), "memory");
    RC_ASSERT(shorter.back().id == stack.back().id);
    auto restored = base::Mapping::anonymous(ram.size());
    load_memory_layers(restored, files, shorter);
    RC_ASSERT(std::equal(ram.begin(), ram.end(), restored.bytes().begin()));
  }));
}

}  // namespace
}  // namespace mayfly::snapshot
