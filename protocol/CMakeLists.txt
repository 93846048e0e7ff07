mayfly_library(protocol
  SOURCES
    control.cc
    frame.cc
    guest.cc
    packet.cc
  USES base)
