// Where code starts, and with which variables. An image may have its own.
#pragma once

#include <map>
#include <string>

#include "protocol/guest.h"
#include "rootfs/guest/account.h"

namespace mayfly::rootfs {

/// /workspace, or the image's working folder, to which that then leads.
const std::string& workspace();

const std::map<std::string, std::string>& default_variables();

/// Only while the template is baked, when no other operation is under way.
void adopt_defaults(const protocol::guest::Profile& profile, const Account& account);

}  // namespace mayfly::rootfs
