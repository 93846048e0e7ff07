mayfly_library(protocol
  SOURCES
    control.cc
    frame.cc
    guest.cc
  USES base)
