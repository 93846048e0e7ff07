// Random requests, crashes and waits, checked against a model. --gtest_random_seed=N takes another
// walk.
//
// When requests overlap, or a crash cuts them short, the model tries every order and every point at
// which one that failed could have stopped. What the agent then shows must be among the results.

#include <algorithm>
#include <numeric>
#include <random>

#include <fmt/ranges.h>

#include "agent/async/failure.h"
#include "tests/agent/sandbox/fixture.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;

struct ModelState {
  SandboxStatus status = SandboxStatus::kRunning;
  /// The content of its one file, now and at its last save.
  std::string note;
  std::optional<std::string> saved;

  auto operator<=>(const ModelState&) const = default;
};

using ModelStates = std::set<ModelState>;
using Notes = std::set<std::string>;

enum class Action : std::uint8_t { kWrite, kPause, kResume, kFork, kSnapshot, kRemove, kCrashVm };

constexpr std::array kActionNames = {"write",    "pause",  "resume", "fork",
                                     "snapshot", "remove", "crash"};

struct Move {
  Action action{};
  std::string note;
  bool has_succeeded = false;
  Failure failure;
};

/// Nothing if the action is refused in that state.
std::optional<ModelState> state_after(ModelState state, const Move& move) {
  using enum SandboxStatus;
  if (move.action == Action::kCrashVm) {
    state.status = state.status == kRunning ? kFailed : state.status;
    return state;
  }
  if (state.status == kDeleted) {
    return std::nullopt;
  }
  if (move.action == Action::kRemove) {
    return ModelState{kDeleted};
  }
  if (state.status == kFailed) {
    const bool revives = move.action == Action::kResume && state.saved;
    return revives ? std::optional(ModelState{kRunning, *state.saved, state.saved}) : std::nullopt;
  }
  switch (move.action) {
    case Action::kWrite:
      return ModelState{kRunning, move.note, state.saved};
    case Action::kResume:
      return ModelState{kRunning, state.note, state.saved};
    case Action::kPause:
      return ModelState{kPaused, state.note, state.note};
    default:
      return ModelState{state.status, state.note, state.note};
  }
}

/// Adds to `copied` what a fork or a snapshot could hold.
ModelStates states_after(const ModelStates& before, const Move& move, Notes& copied) {
  ModelStates after;
  for (const ModelState& state : before) {
    if (const auto next = state_after(state, move)) {
      after.insert(*next);
      if (move.action == Action::kFork || move.action == Action::kSnapshot) {
        copied.insert(next->note);
      }
    }
    if (!move.has_succeeded) {
      after.insert(state);
      if (state.status == SandboxStatus::kPaused) {
        after.insert({SandboxStatus::kRunning, state.note, state.saved});
      }
    }
  }
  return after;
}

ModelStates states_after_any_order(const ModelStates& before, const std::vector<Move>& moves,
                                   Notes& copied) {
  std::vector<std::size_t> order(moves.size());
  std::iota(order.begin(), order.end(), 0);
  ModelStates after;
  do {
    ModelStates states = before;
    for (const std::size_t i : order) {
      states = states_after(states, moves[i], copied);
    }
    after.merge(states);
  } while (std::ranges::next_permutation(order).found);
  return after;
}

class RandomWalk : public SandboxFixture {
 protected:
  using enum SandboxStatus;

  static constexpr std::size_t kFewSandboxes = 3;
  static constexpr std::size_t kManySandboxes = 6;
  /// A long wait is longer than this and than idle_pause. The other waits do not add up to it.
  static constexpr std::chrono::seconds kTtl = 4min;
  static constexpr std::chrono::seconds kLongWait = 6min;

  struct ModelSandbox {
    std::string id;
    Lifecycle lifecycle;
    ModelStates states;
  };
  struct ModelSnapshot {
    std::string id;
    Notes notes;
  };

  std::size_t below(std::size_t limit) { return random() % limit; }

  void take_a_turn() {
    const std::size_t roll = below(100);
    if (sandboxes.size() < kFewSandboxes || (roll < 5 && sandboxes.size() < kManySandboxes)) {
      create();
    } else if (roll < 9) {
      wait_long();
    } else if (roll < 12) {
      go_without_agent(/*crashes=*/below(2) == 0);
    } else if (roll < 17 && !snapshots.empty()) {
      await(client.remove_snapshot(snapshots.front().id));
      snapshots.erase(snapshots.begin());
    } else {
      make_moves(sandboxes[below(sandboxes.size())], roll < 50 ? 1 : 1 + below(3), roll >= 70);
    }
  }

  void create() {
    const std::array<Lifecycle, 4> lifecycles = {{{}, {}, {.ttl = kTtl}, {.persistent = true}}};
    NewSandbox wanted{.lifecycle = lifecycles.at(below(lifecycles.size()))};
    advance(below(2) * Pool::kRefillDelay);
    const std::uint64_t pooled = stats().pooled_vms;
    if (!snapshots.empty() && below(2) == 0) {
      const ModelSnapshot& source = snapshots[below(snapshots.size())];
      wanted.from_snapshot = source.id;
      log.push_back("create from " + source.id);
      add_copy(await(client.create(wanted)), source.notes);
    } else {
      sandboxes.push_back({create_with("new", wanted), wanted.lifecycle, {{kRunning, "new"}}});
      log.push_back("create " + sandboxes.back().id);
    }
    pooled_creates += stats().pooled_vms < pooled ? 1 : 0;
  }

  void add_copy(const std::string& id, const Notes& notes) {
    ModelSandbox copy{id, await(client.describe(id)).record->lifecycle};
    for (const std::string& note : notes) {
      copy.states.insert({kRunning, note, note});
    }
    sandboxes.push_back(copy);
  }

  static void apply(ModelSandbox& sandbox, Action action) {
    Notes copied;
    sandbox.states =
        states_after(sandbox.states, {.action = action, .has_succeeded = true}, copied);
  }

  static bool runs(const ModelSandbox& sandbox) {
    return sandbox.states.begin()->status == kRunning;
  }

  void wait_long() {
    log.emplace_back("wait");
    advance(kLongWait);
    for (ModelSandbox& each : sandboxes) {
      if (each.lifecycle.ttl) {
        apply(each, Action::kRemove);
      } else if (runs(each) && !each.lifecycle.persistent) {
        apply(each, Action::kPause);
      }
    }
  }

  /// After a crash the VMs save themselves, and count as just used.
  void go_without_agent(bool crashes) {
    log.emplace_back(crashes ? "crash the agent and wait" : "stop the agent and wait");
    crashes ? host.crash() : host.stop();
    advance(kLongWait);
    host.spawner.cpus = 1 + below(2);
    host.start();
    for (ModelSandbox& each : sandboxes) {
      if (each.lifecycle.ttl && !(crashes && runs(each))) {
        apply(each, Action::kRemove);
      } else if (runs(each)) {
        apply(each, Action::kPause);
      }
    }
  }

  Move random_move() {
    using enum Action;
    const Action copy_or_remove = sandboxes.size() < kManySandboxes ? kFork : kRemove;
    const std::array actions = {kWrite,  kWrite,    kWrite,    kPause,  kPause,        kResume,
                                kResume, kSnapshot, kSnapshot, kRemove, copy_or_remove};
    return {actions.at(below(actions.size())), std::to_string(++notes_written)};
  }

  Task<> carry_out(std::string id, Move& move) {
    if (move.action == Action::kWrite) {
      const std::string path = "note";
      co_await client.write(id, path, move.note);
    } else if (move.action == Action::kPause) {
      co_await client.pause(id);
    } else if (move.action == Action::kResume) {
      co_await client.resume(id);
    } else if (move.action == Action::kFork) {
      const Forks two{.count = 2};
      co_await client.fork(id, two);
    } else if (move.action == Action::kSnapshot) {
      co_await client.snapshot(id);
    } else {
      co_await client.remove(id);
    }
    move.has_succeeded = true;
  }

  /// Requests take from a few handlers to a few hundred, so each scale is as likely as the next.
  void run_a_little() {
    for (std::size_t steps = below(std::size_t{4} << below(7)); steps > 0 && step(); --steps) {
    }
  }

  void make_moves(ModelSandbox& target, std::size_t count, bool has_crash) {
    std::vector<Move> moves(count);
    std::vector<StartedTask> requests;
    for (Move& move : moves) {
      move = random_move();
      requests.push_back(host.start_request(attempt(carry_out(target.id, move), move.failure)));
      run_a_little();
    }
    const bool crashes_agent = has_crash && below(2) == 0;
    if (crashes_agent) {
      // Only what has been answered by now has to last.
      std::vector<Move> answered = moves;
      host.crash();
      host.start();
      moves = std::move(answered);
    } else {
      const auto vmm = has_crash ? host.spawner.vmm_of(target.id) : nullptr;
      if (vmm) {
        vmm->crash();
      }
      std::ranges::for_each(requests, &StartedTask::get);
      if (vmm) {
        moves.push_back({.action = Action::kCrashVm, .has_succeeded = true});
      }
    }
    log.push_back(target.id + (crashes_agent ? ", until the agent crashes:" : ":"));
    check_answers(target, moves, count == 1 && !has_crash);
    Notes copied;
    target.states = states_after_any_order(target.states, moves, copied);
    add_copies(copied);
  }

  void check_answers(const ModelSandbox& target, const std::vector<Move>& moves, bool is_alone) {
    using enum base::ErrorKind;
    for (const Move& move : moves) {
      const char* answer = move.has_succeeded ? "done" : "no answer";
      log.push_back(fmt::format("  {} {}: {}", kActionNames.at(std::to_underlying(move.action)),
                                move.note, move.failure ? move.failure->what() : answer));
      if (move.failure) {
        EXPECT_THAT(move.failure->kind(), testing::AnyOf(kConflict, kNotFound, kGuestFailed));
      }
      if (is_alone) {
        EXPECT_EQ(move.has_succeeded, state_after(*target.states.begin(), move).has_value());
      }
    }
  }

  /// They are looked up in the lists, since a crash may have lost the answer that named them.
  void add_copies(const Notes& copied) {
    settle();
    for (const std::string& id : await(client.list())) {
      if (std::ranges::count(sandboxes, id, &ModelSandbox::id) == 0) {
        add_copy(id, copied);
      }
    }
    RequestContext context = await(client.authenticate());
    const auto listed = await(host.service().snapshots(context)).list();
    for (const Snapshot* each : listed) {
      if (std::ranges::count(snapshots, each->id, &ModelSnapshot::id) == 0) {
        snapshots.push_back({each->id, copied});
      }
    }
  }

  /// Looks into the fake guest, because a request would resume it and reset its idle time.
  void keep_states_that_fit(ModelSandbox& sandbox, bool is_there) {
    const SandboxInfo info =
        is_there ? await(client.describe(sandbox.id)) : SandboxInfo{.status = kDeleted};
    const auto vmm = host.spawner.vmm_of(sandbox.id);
    ASSERT_EQ(vmm != nullptr, info.status == kRunning) << sandbox.id;
    ASSERT_FALSE(vmm && (vmm->guest.is_paused() || vmm->guest.is_frozen())) << sandbox.id;
    const std::string note = vmm ? vmm->guest.files["/workspace/note"] : "";
    std::erase_if(sandbox.states, [&](const ModelState& state) {
      return state.status != info.status || (vmm && state.note != note) ||
             (is_there && state.saved.has_value() != info.record->last_save.has_value());
    });
    ASSERT_FALSE(sandbox.states.empty())
        << sandbox.id << " cannot be " << name_of(info.status) << " with the note " << note;
  }

  void compare_with_model() {
    settle();
    const std::vector<std::string> listed = await(client.list());
    for (ModelSandbox& each : sandboxes) {
      ASSERT_NO_FATAL_FAILURE(keep_states_that_fit(each, std::ranges::count(listed, each.id) > 0));
    }
    std::erase_if(sandboxes,
                  [](const ModelSandbox& each) { return each.states.begin()->status == kDeleted; });
    const HostStats now = stats();
    EXPECT_EQ(now.memory_bytes, std::ranges::count_if(sandboxes, runs) * kKernelBytesPerVm);
    EXPECT_EQ(now.snapshots, snapshots.size());
  }

  std::mt19937 random{static_cast<std::uint32_t>(GTEST_FLAG_GET(random_seed))};
  std::vector<ModelSandbox> sandboxes;
  std::vector<ModelSnapshot> snapshots;
  int notes_written = 0;
  int pooled_creates = 0;
  std::vector<std::string> log;
};

TEST_F(RandomWalk, MatchesTheModelAndLeaksNothing) {
  constexpr int kTurns = 250;
  constexpr std::size_t kAllowed = 2 * kManySandboxes;
  host.config.allowance.sandboxes = kAllowed;
  host.config.allowance.memory_bytes = kAllowed * kFakeMemoryBytes;
  restart();
  for (int turn = 0; turn < kTurns; ++turn) {
    EXPECT_NO_THROW(take_a_turn());
    compare_with_model();
    ASSERT_FALSE(HasFailure()) << fmt::format("after:\n{}", fmt::join(log, "\n"));
  }

  for (const ModelSnapshot& each : snapshots) {
    const Call call{.from_snapshot = each.id, .code = "cat note"};
    EXPECT_THAT(each.notes, testing::Contains(await(client.run(call)).out));
    await(client.remove_snapshot(each.id));
  }
  for (const ModelSandbox& each : sandboxes) {
    await(client.remove(each.id));
  }
  const HostStats end = stats();
  EXPECT_EQ(end.memory_bytes, 0);
  EXPECT_TRUE(is_empty(host.config.state_dir / kLayersFolder));
  const auto holds_a_vm = [](const auto& vmm) { return vmm->memory_bytes() > 0; };
  EXPECT_EQ(std::ranges::count_if(host.spawner.vmms(), holds_a_vm), end.pooled_vms);
  EXPECT_GT(pooled_creates, 0);
  EXPECT_TRUE(is_empty(host.config.state_dir / "vms"));

  // If a share of the tenant's allowance had leaked, this would be refused.
  await(client.fork(await(client.create()), {.count = kAllowed - 1}));
}

}  // namespace
}  // namespace mayfly::agent
