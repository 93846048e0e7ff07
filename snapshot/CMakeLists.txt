mayfly_library(snapshot
  SOURCES
    checksum.cc
    layer.cc
  USES base -l:libxxhash.a)
