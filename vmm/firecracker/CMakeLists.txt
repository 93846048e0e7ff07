# What a request means. It touches no file, socket or VM, so it is tested and fuzzed anywhere.
mayfly_library(firecracker_requests
  SOURCES config.cc documents.cc fields.cc http.cc routes.cc
  USES base Boost::headers devices snapshot)

mayfly_library(firecracker
  SOURCES conversations.cc files.cc instance.cc listener.cc log.cc metrics.cc snapshots.cc
  USES firecracker_requests vmm)
