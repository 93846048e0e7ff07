mayfly_library(devices
  SOURCES
    disk_io.cc
    event_loop.cc
    serial.cc
    virtio/balloon.cc
    virtio/block.cc
    virtio/chain.cc
    virtio/chain_batch.cc
    virtio/entropy.cc
    virtio/mmio.cc
    virtio/net.cc
    virtio/queue.cc
    virtio/vsock.cc
    virtio/vsock_connection.cc
  USES base snapshot Boost::headers -l:liburing.a)
