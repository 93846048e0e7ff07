# A program of its own, so that no other has to load libnftables.
mayfly_library(network SOURCES namespace.cc USES base protocol PkgConfig::nftables)

mayfly_program(mayfly-net SOURCES main.cc USES network)
