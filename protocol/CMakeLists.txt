mayfly_library(protocol
  SOURCES
    frame.cc
  USES base)
