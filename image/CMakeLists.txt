# A program of its own, so that no other parses an image's layers.
mayfly_library(image
  SOURCES convert.cc disk.cc docker_login.cc ext4.cc fetch.cc inodes.cc layer.cc manifest.cc path.cc
    program.cc spool.cc tar.cc tree.cc
  USES base OpenSSL::Crypto PkgConfig::archive PkgConfig::ext2fs)

mayfly_program(mayfly-image SOURCES main.cc USES image)
