mayfly_library(protocol
  SOURCES
    frame.cc
    guest.cc
  USES base)
