#include "tests/image/disk_reader.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "base/file.h"
#include "base/process.h"
#include "image/path.h"

namespace mayfly::image {
namespace {

void must_read(errcode_t code, std::string_view what) {
  if (code != 0) {
    ::initialize_ext2_error_table();
    base::fail(base::ErrorKind::kNotFound, "cannot read {}: {}", what, ::error_message(code));
  }
}

}  // namespace

Outcome outcome_of(const std::vector<std::string>& argv) {
  const base::Fd out = base::make_memory_file("out");
  const base::Fd err = base::make_memory_file("err");
  const int status =
      base::Process({.argv = argv, .descriptors = {-1, out.get(), err.get()}}).wait();
  const auto text_of = [](const base::Fd& file) {
    return base::read_file(fmt::format("/proc/self/fd/{}", file.get()), 1 << 26);
  };
  return {.status = status, .out = text_of(out), .err = text_of(err)};
}

DiskReader::DiskReader(const std::string& file) {
  const Outcome check = outcome_of({"e2fsck", "-fn", file});
  // It does not count every question that it asks as an error.
  EXPECT_TRUE(check.status == 0 && !check.out.contains('?')) << check.out << check.err;
  must_read(::ext2fs_open(file.c_str(), EXT2_FLAG_64BITS, 0, 0, unix_io_manager, &system_), file);
}

DiskReader::~DiskReader() { ::ext2fs_close_free(&system_); }

ext2_ino_t DiskReader::number(const std::string& path) const {
  ext2_ino_t found = EXT2_ROOT_INO;
  for (const std::string_view name : split_path(path)) {
    must_read(::ext2fs_lookup(system_, found, name.data(), static_cast<int>(name.size()), nullptr,
                              &found),
              path);
  }
  return found;
}

ext2_inode_large DiskReader::inode(const std::string& path) const {
  ext2_inode_large found{};
  must_read(::ext2fs_read_inode_full(system_, number(path), EXT2_INODE(&found), sizeof(found)),
            path);
  return found;
}

std::string DiskReader::contents(const std::string& path) const {
  ext2_inode_large found = inode(path);
  if (::ext2fs_is_fast_symlink(EXT2_INODE(&found)) != 0) {
    return {reinterpret_cast<const char*>(found.i_block), found.i_size};
  }
  std::string bytes(EXT2_I_SIZE(&found), '\0');
  ext2_file_t file = nullptr;
  must_read(::ext2fs_file_open(system_, number(path), 0, &file), path);
  must_read(::ext2fs_file_read(file, bytes.data(), bytes.size(), nullptr), path);
  ::ext2fs_file_close(file);
  return bytes;
}

std::string DiskReader::attribute(const std::string& path, const char* name) const {
  ext2_xattr_handle* attributes = nullptr;
  must_read(::ext2fs_xattrs_open(system_, number(path), &attributes), path);
  must_read(::ext2fs_xattrs_read(attributes), path);
  void* value = nullptr;
  std::size_t size = 0;
  std::string bytes;
  if (::ext2fs_xattr_get(attributes, name, &value, &size) == 0) {
    bytes.assign(static_cast<const char*>(value), size);
    ::ext2fs_free_mem(&value);
  }
  ::ext2fs_xattrs_close(&attributes);
  return bytes;
}

std::vector<std::string> DiskReader::names(const std::string& path) const {
  std::vector<std::string> found;
  const auto note = [](ext2_dir_entry* entry, int, int, char*, void* list) {
    const std::string name(entry->name, ::ext2fs_dirent_name_len(entry));
    if (name != "." && name != ".." && name != "lost+found") {
      static_cast<std::vector<std::string>*>(list)->push_back(name);
    }
    return 0;
  };
  must_read(::ext2fs_dir_iterate(system_, number(path), 0, nullptr, note, &found), path);
  return found;
}

}  // namespace mayfly::image
