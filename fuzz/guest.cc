#include "fuzz/guest.h"

#include <algorithm>

#include "base/error.h"

namespace mayfly::fuzz {

void Guest::play(const std::function<void()>& plug, const std::function<void()>& act) {
  plug();
  start();
  while (input_.has_more()) {
    const std::uint64_t choice = input_.below(64);
    if (choice < 40) {
      act();
    } else if (choice < 60) {
      run();
    } else if (choice == 60) {
      scribble();
    } else if (choice == 61) {
      driver_.write(4 * input_.below(0x48), input_.mostly_below(16));
    } else if (choice == 62) {
      migrate(plug);
    } else {
      start();
    }
  }
  run();
  driver_.config(64);
  driver_.counter("interrupts");
  // The kernel may still be using files that the caller is about to look at.
  driver_.transport().pause();
}

void Guest::start() {
  const auto declined = static_cast<std::uint32_t>(input_.mostly(0));
  driver_.start(~std::uint64_t{declined}, devices::virtio::kMaxQueueSize >> input_.below(8));
}

void Guest::submit(unsigned queue, const std::string& out, std::uint32_t in) {
  std::vector<std::string> readable;
  std::vector<std::uint32_t> writable;
  const bool cut = input_.flag();
  if (!out.empty()) {
    const std::size_t first = cut ? input_.below(out.size()) : 0;
    readable = {out.substr(0, first), out.substr(first)};
  }
  if (in > 0 || out.empty()) {
    const auto first = static_cast<std::uint32_t>(cut ? input_.below(in + 1) : 0);
    writable = {first, in - first};
  }
  driver_.submit(queue, readable, writable, input_.flag());
}

void Guest::run() {
  for (int handlers = 0; handlers < 16 && loop_.run_one_if_ready(); ++handlers) {
  }
}

void Guest::scribble() {
  const auto queue = static_cast<unsigned>(input_.below(driver_.queue_count()));
  tests::Ring& ring = driver_.ring(queue);
  const auto index = static_cast<std::uint16_t>(input_.below(ring.layout().size));
  if (input_.flag()) {
    ring.set_descriptor(index, {.address = input_.mostly_below(tests::kRamSize),
                                .size = static_cast<std::uint32_t>(input_.mostly_below(1024)),
                                .flags = static_cast<std::uint16_t>(input_.below(8)),
                                .next = static_cast<std::uint16_t>(input_.mostly_below(8))});
    ring.offer_head(index);
  } else {
    const base::GuestAddress area = input_.flag() ? ring.layout().available : ring.layout().used;
    driver_.ram().put(area.value + index, input_.bytes(4));
  }
  driver_.notify(queue);
}

void Guest::migrate(const std::function<void()>& plug) {
  const std::string state = driver_.save();
  driver_.ram().clear_written();
  run();
  require(std::ranges::all_of(driver_.ram().written(), std::logical_not()),
          "a paused device leaves guest memory alone");

  const std::string altered = alter(state);
  plug();
  try {
    driver_.restore(altered);
  } catch (const base::Error&) {
    require(altered != state, "a device takes back the state that it saved");
    plug();
    driver_.restore(state);
  }
}

std::string Guest::alter(std::string state) {
  constexpr std::string_view kDigits = "0123456789";
  while (input_.one_in(3)) {
    const std::size_t start = state.find_first_of(kDigits, input_.below(state.size()));
    if (start != std::string::npos) {
      state.replace(start, state.find_first_not_of(kDigits, start) - start,
                    std::to_string(input_.mostly_below(256)));
    }
  }
  input_.damage(state);
  return state;
}

}  // namespace mayfly::fuzz
