#include "vmm/firecracker/log.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "base/text.h"
#include "vmm/firecracker/files.h"

namespace mayfly::vmm::firecracker {
namespace {

constexpr std::size_t kMaxMessageSize = 2000;

/// In UTC. gmtime would open the time zone's file, which a jail does not have.
std::string timestamp() {
  namespace chrono = std::chrono;
  const auto now = chrono::system_clock::now();
  const auto midnight = chrono::floor<chrono::days>(now);
  const chrono::year_month_day date(midnight);
  const chrono::hh_mm_ss time(now - midnight);
  return fmt::format("{}-{:02}-{:02}T{:02}:{:02}:{:02}.{:09}", int(date.year()),
                     unsigned(date.month()), unsigned(date.day()), time.hours().count(),
                     time.minutes().count(), time.seconds().count(), time.subseconds().count());
}

}  // namespace

// Opening for reading too lets a FIFO be opened before its reader comes.
LineFile::LineFile(const std::string& path)
    : file_(base::open_file(path, O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY, 0666)) {}

bool LineFile::write(std::string_view line) {
  if (!flush()) {
    return false;
  }
  unsent_ = fmt::format("{}\n", line);
  flush();
  return true;
}

bool LineFile::flush() {
  if (!unsent_.empty()) {
    unsent_.erase(0, std::max<ssize_t>(0, ::write(file_.get(), unsent_.data(), unsent_.size())));
  }
  return unsent_.empty();
}

void Log::configure(const LoggerConfig& config) {
  if (config.log_path) {
    file_ = for_field("log_path", [&] { return LineFile(*config.log_path); });
  }
  level_ = config.level.value_or(level_.value_or(Level::kInfo));
  show_level_ = config.show_level.value_or(show_level_);
  show_origin_ = config.show_log_origin.value_or(show_origin_);
}

void Log::write(Level level, std::string_view message, std::source_location origin) {
  static constexpr std::array kLevels = {"", ":ERROR", ":WARN", ":INFO", ":DEBUG", ":TRACE"};
  if (level > level_.value_or(Level::kOff)) {
    return;
  }
  std::string text = base::printable(message, kMaxMessageSize);
  std::ranges::replace(text, '\n', ' ');
  const std::string line = fmt::format(
      "{} [{}:main{}{}] {}", timestamp(), id_,
      show_level_ ? kLevels[std::to_underlying(level)] : "",
      show_origin_ ? fmt::format(":{}:{}", origin.file_name(), origin.line()) : "", text);
  if (file_) {
    file_->write(line);
  } else {
    std::ignore = ::write(STDERR_FILENO, (line + '\n').data(), line.size() + 1);
  }
}

}  // namespace mayfly::vmm::firecracker
