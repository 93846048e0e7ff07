// Keeps localhost and the sandbox's own name in /etc/hosts, where a container has them too.
#pragma once

#include <string>
#include <string_view>

namespace mayfly::rootfs {

/// At boot. An image may have no such file, a link in its place, or one without localhost.
void prepare_hosts_file(const std::string& etc = "/etc");

/// Replaces the line of the last name, and keeps all others. It costs nothing in an image that
/// resolves its own name with nss-myhostname. A file that cannot be written stays as it is.
void name_in_hosts_file(std::string_view name);

}  // namespace mayfly::rootfs
