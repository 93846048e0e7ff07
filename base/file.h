// Blocking reads and writes that finish the whole job or throw. `what` names the file in errors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/fd.h"

namespace mayfly::base {

std::uint64_t file_size(const Fd& file, std::string_view what);

/// One read. Returns the part of `buffer` that it filled, which is empty at the end of the file.
std::string_view read_some(int fd, std::span<char> buffer, std::string_view what);

/// Reads to the end, and refuses a file of more than `limit` bytes.
std::string read_all(int fd, std::size_t limit, std::string_view what);
std::string read_file(const std::string& path, std::size_t limit);

/// Fills `buffer`. A file that ends sooner is kCorrupt.
void read_at(const Fd& file, std::uint64_t offset, std::span<std::byte> buffer,
             std::string_view what);

void write_all(int fd, std::string_view data, std::string_view what);
void write_at(const Fd& file, std::uint64_t offset, std::span<const std::byte> data,
              std::string_view what);

void sync_file(const Fd& file, std::string_view what);

/// Writes, syncs and renames, so that a crash leaves either the old file or the new one.
void replace_file(const std::string& path, std::string_view content, mode_t mode = 0600);

}  // namespace mayfly::base
