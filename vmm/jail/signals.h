// Makes signals end a jailed VMM as they end any process. The kernel shields a PID 1 from every
// signal that it does not handle, and whoever started the VMM may know only its parent's id.
#pragma once

namespace mayfly::vmm::jail {

/// From here on, the usual fatal signals lead to die_of(). One that is ignored stays so.
void handle_fatal_signals();

/// Sets the one thing that die_of() does first. It may run on any thread, in a signal handler.
void before_death(void (*last_act)());

/// For a handler that was installed with SA_RESETHAND and SA_NODEFER. PID 1 cannot die of its own
/// signal, so it exits with 128 + `signal`.
[[noreturn]] void die_of(int signal);

/// Returns in a child that leads its own session. The parent passes signals on to it, and then ends
/// as it ended.
void fork_and_relay_signals();

}  // namespace mayfly::vmm::jail
