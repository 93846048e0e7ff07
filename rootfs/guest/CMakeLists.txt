mayfly_library(guest
  SOURCES
    boot.cc cgroup.cc command.cc connection.cc guest.cc interpreter.cc process.cc reaper.cc
    relay.cc wake.cc warm_up.cc workspace.cc
  USES base protocol)

mayfly_program(mayfly-guest STATIC SOURCES main.cc USES guest)
