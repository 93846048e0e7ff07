#include "api/wire/times.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::api {
namespace {

/// Takes a time apart from its start. A part that does not fit makes the whole of it invalid.
class TimeParts {
 public:
  explicit TimeParts(std::string_view text) : rest_(text) {}

  bool is_valid() const { return is_valid_ && rest_.empty(); }
  bool is_at_digit() const { return !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9'; }

  /// Whether one of these characters came next.
  bool skip(std::string_view any) {
    const bool is_there = !rest_.empty() && any.contains(rest_[0]);
    rest_.remove_prefix(is_there ? 1 : 0);
    return is_there;
  }

  int number(int digits, int max, std::string_view separator_before = {}) {
    is_valid_ &= separator_before.empty() || skip(separator_before);
    int value = 0;
    for (; digits > 0 && is_at_digit(); --digits, rest_.remove_prefix(1)) {
      value = value * 10 + (rest_[0] - '0');
    }
    is_valid_ &= digits == 0 && value <= max;
    return value;
  }

  std::chrono::minutes hours_and_minutes() {
    const std::chrono::hours hours(number(2, 23));
    return hours + std::chrono::minutes(number(2, 59, ":"));
  }

  /// Digits beyond the third are dropped, as they are from the times in records.
  std::chrono::milliseconds fraction() {
    int milliseconds = number(1, 9) * 100;
    for (int unit = 10; is_at_digit(); unit /= 10) {
      milliseconds += number(1, 9) * unit;
    }
    return std::chrono::milliseconds(milliseconds);
  }

 private:
  std::string_view rest_;
  bool is_valid_ = true;
};

}  // namespace

base::WallTime read_time(std::string_view text, std::string_view what) {
  namespace chrono = std::chrono;
  TimeParts parts(base::trim(text));
  const chrono::year_month_day date{chrono::year(parts.number(4, 9999)),
                                    chrono::month(parts.number(2, 12, "-")),
                                    chrono::day(parts.number(2, 31, "-"))};
  base::WallTime time = chrono::sys_days(date);
  if (parts.skip("Tt ")) {
    time += parts.hours_and_minutes();
    if (parts.skip(":")) {
      time += chrono::seconds(parts.number(2, 60));
      time += parts.skip(".") ? parts.fraction() : chrono::milliseconds();
    }
    // A plus that was not escaped in a query arrives as a space.
    if (parts.skip("+ ")) {
      time -= parts.hours_and_minutes();
    } else if (parts.skip("-")) {
      time += parts.hours_and_minutes();
    } else {
      parts.skip("Zz");
    }
  }
  if (!parts.is_valid() || !date.ok()) {
    base::fail(base::ErrorKind::kInvalid,
               "{} takes a time such as 2026-03-01 or 2026-03-01T12:00:00Z, not \"{}\"", what,
               base::printable(text));
  }
  // Outside these years, the text of a time no longer sorts as the time does.
  constexpr base::WallTime kLatest = chrono::sys_days(chrono::year(9999) / 12 / 31);
  return std::clamp(time, base::WallTime(), kLatest);
}

}  // namespace mayfly::api
