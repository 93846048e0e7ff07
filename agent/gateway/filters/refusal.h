// How the gateway refuses something that it finds in a guest's traffic.
#pragma once

#include <functional>
#include <string_view>

#include "base/error.h"

namespace mayfly::agent::gateway {

/// Gets each host that a guest presents, without its port, and throws base::Error to refuse it.
using CheckHost = std::function<void(std::string_view host)>;

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  base::fail(base::ErrorKind::kForbidden, format, std::forward<Args>(args)...);
}

}  // namespace mayfly::agent::gateway
