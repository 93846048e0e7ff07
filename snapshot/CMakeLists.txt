mayfly_library(snapshot
  SOURCES
    checksum.cc
    disk.cc
    layer.cc
    memory.cc
    merge.cc
    page_set.cc
    state.cc
    working_set.cc
  USES base -l:libxxhash.a)
