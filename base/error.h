// The one exception that set-up and requests throw.
#pragma once

#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include <fmt/core.h>

namespace mayfly::base {

enum class ErrorKind : std::uint8_t {
  kInvalid,       ///< The request or file is malformed.
  kUnauthorized,  ///< The key is missing or wrong.
  kNotFound,
  kConflict,     ///< The object's state does not allow this.
  kTooLarge,     ///< A stated limit was passed.
  kBusy,         ///< Trying again later may work.
  kCorrupt,      ///< A stored file is damaged, or from a newer release.
  kGuestFailed,  ///< The guest crashed, fell silent or broke the protocol.
  kForbidden,    ///< The key lacks a scope.
  kOverLimit,    ///< The tenant has used up an allowance.

  // About a path in a sandbox.
  kFileNotFound,
  kIsAFolder,
  kNotAFolder,
  kFileDenied,

  kSystem,  ///< The host refused.
};

/// The name of a kind on the wire, such as "not_found".
std::string_view name_of(ErrorKind kind);

/// The kind with that name. One that this release does not know is kSystem.
ErrorKind error_kind_named(std::string_view name);

/// The message says what was tried, why it failed and, where it can, what to do.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

/// "permission denied" for EACCES.
std::string describe_errno(int code);

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

/// Throws "<message>: <errno in words>".
template <typename... Args>
[[noreturn]] void fail_errno(fmt::format_string<Args...> format, Args&&... args) {
  const int code = errno;
  fail(code == ENOENT ? ErrorKind::kNotFound : ErrorKind::kSystem, "{}: {}",
       fmt::format(format, std::forward<Args>(args)...), describe_errno(code));
}

/// Passes a system call's result through, or throws as fail_errno does if it is negative.
template <typename Result, typename... Args>
Result check(Result result, fmt::format_string<Args...> format, Args&&... args) {
  if (result < 0) {
    fail_errno(format, std::forward<Args>(args)...);
  }
  return result;
}

/// Repeats a system call for as long as a signal interrupts it.
template <typename Call>
auto retry_interrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) {
    result = call();
  }
  return result;
}

}  // namespace mayfly::base
