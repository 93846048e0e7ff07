#include "agent/sandboxes/one_shot.h"

#include "agent/sandboxes/conversation.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;

Task<> note_start(Vmm& vmm, Timings& timings) {
  protocol::control::Done done = co_await vmm.done();
  timings.start = Clock::now() - vmm.started_at();
  timings.phases = std::move(done.phases);
}

Task<> converse(Vmm& vmm, const Template& source, const Call& call, Input& input,
                const Output& output, Outcome& outcome, Clock::time_point& code_ended_at) {
  if (call.cold_boot) {
    co_await until_booted(vmm);
  }
  const Conversation::Limits limits{.disk_bytes = source.disk_bytes};
  Conversation conversation(vmm.connect(), call, input, output, limits);
  const auto let_down = co_await conversation.hold();
  if (let_down) {
    // If the guest crashed, the VMM is about to say so, and that is the better message.
    co_await sleep_for(1s);
    vmm.fail(*let_down);
  }
  outcome = conversation.outcome();
  code_ended_at = conversation.code_ended_at();
}

}  // namespace

Task<Outcome> run_once(Vmm& vmm, const Template& source, const Path& scratch_folder,
                       const Call& call, Input& input, const Output& output) {
  (call.cold_boot ? boot : restore)(vmm, source,
                                    base::open_file(scratch_folder, O_TMPFILE | O_RDWR));

  // The work is sent without waiting for the restore, so it is there when the guest wakes.
  Outcome outcome;
  Timings timings;
  Clock::time_point code_ended_at;
  co_await vmm.supervise(both(converse(vmm, source, call, input, output, outcome, code_ended_at),
                              note_start(vmm, timings)));
  timings.run = code_ended_at - vmm.started_at() - timings.start;
  timings.artifacts = Clock::now() - code_ended_at;
  outcome.timings = std::move(timings);
  co_return outcome;
}

}  // namespace mayfly::agent
