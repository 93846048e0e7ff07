mayfly_library(guest
  SOURCES
    account.cc boot.cc cancellations.cc cgroup.cc code_clock.cc command.cc confinement.cc
    connection.cc defaults.cc dial.cc draft.cc exec.cc files.cc folder.cc guest.cc interpreter.cc
    leftovers.cc listener.cc network.cc one_shot.cc parking.cc path.cc process.cc pythons.cc
    reaper.cc relay.cc sessions.cc terminal.cc wake.cc warm_up.cc workspace.cc
  USES base protocol Threads::Threads)

mayfly_program(mayfly-guest STATIC SOURCES main.cc USES guest)
