#include "image/tar.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>

#include "base/text.h"

namespace mayfly::image {
namespace {

constexpr std::size_t kTarBufferBytes = 128 * base::kKiB;

const char* complaint_from(archive* reader) {
  const char* text = ::archive_error_string(reader);
  return text != nullptr ? text : "it is cut short or damaged";
}

/// A warning is for a name that is not ASCII, or for an attribute that libarchive does not know.
template <typename Result>
Result check_tar(Result result, archive* reader) {
  if (result < 0 && result != ARCHIVE_WARN) {
    base::fail(base::ErrorKind::kCorrupt, "cannot read it as a tar (plain, gzip or zstd): {}",
               base::printable(complaint_from(reader)));
  }
  return result;
}

}  // namespace

Tar::Tar(const std::string& file, Budget& budget)
    : budget_(budget),
      file_(base::open_file(file)),
      decompressor_(::archive_read_new(), ::archive_read_free),
      tar_(::archive_read_new(), ::archive_read_free),
      buffer_(kTarBufferBytes) {
  archive* outer = decompressor_.get();
  ::archive_read_support_filter_gzip(outer);
  ::archive_read_support_filter_zstd(outer);
  ::archive_read_support_format_empty(outer);
  ::archive_read_support_format_raw(outer);
  check_tar(::archive_read_open_fd(outer, file_.get(), kTarBufferBytes), outer);
  archive_entry* whole = nullptr;
  is_empty_ = check_tar(::archive_read_next_header(outer, &whole), outer) == ARCHIVE_EOF;
  if (!is_empty_) {
    ::archive_read_support_format_tar(tar_.get());
    check_tar(::archive_read_open(tar_.get(), this, nullptr, supply, nullptr), tar_.get());
  }
}

archive_entry* Tar::next() {
  if (is_empty_) {
    return nullptr;
  }
  archive* tar = tar_.get();
  if (::archive_file_count(tar) > 0) {
    check_tar(::archive_read_data_skip(tar), tar);
  }
  const std::uint64_t start = ::archive_filter_bytes(tar, 0);
  may_supply_ = start + kMaxHeaderBytes;
  archive_entry* entry = nullptr;
  const int result = ::archive_read_next_header(tar, &entry);
  if (result < 0 && supplied_ > may_supply_) {
    base::fail(base::ErrorKind::kTooLarge, "an entry's header is larger than the limit of {} bytes",
               kMaxHeaderBytes);
  }
  if (check_tar(result, tar) == ARCHIVE_EOF) {
    return nullptr;
  }
  // Paying now refuses a file that is too large before any of it is unpacked.
  const auto size = static_cast<std::uint64_t>(::archive_entry_size(entry));
  budget_.entries.spend(1);
  const std::uint64_t contents = ::archive_filter_bytes(tar, 0);
  budget_.unpacked_bytes.spend(contents - std::min(start, paid_until_));
  budget_.unpacked_bytes.spend(size);
  paid_until_ = contents + size;
  // A sparse file can store more than the size that it claims.
  may_supply_ = paid_until_ + 2 * kTarBufferBytes;
  return entry;
}

std::string_view Tar::read(std::span<char> buffer) {
  std::size_t filled = 0;
  while (filled < buffer.size()) {
    const ssize_t count =
        ::archive_read_data(tar_.get(), buffer.data() + filled, buffer.size() - filled);
    if (check_tar(count < 0 ? ARCHIVE_FATAL : count, tar_.get()) == 0) {
      break;
    }
    filled += count;
  }
  return {buffer.data(), filled};
}

ssize_t Tar::supply(archive* tar, void* self, const void** bytes) {
  Tar& from = *static_cast<Tar*>(self);
  if (from.supplied_ > from.may_supply_) {
    ::archive_set_error(tar, EFBIG, "an entry is larger than it claims");
    return ARCHIVE_FATAL;
  }
  const ssize_t count =
      ::archive_read_data(from.decompressor_.get(), from.buffer_.data(), from.buffer_.size());
  if (count < 0) {
    ::archive_set_error(tar, EILSEQ, "%s", complaint_from(from.decompressor_.get()));
    return ARCHIVE_FATAL;
  }
  from.supplied_ += count;
  *bytes = from.buffer_.data();
  return count;
}

}  // namespace mayfly::image
