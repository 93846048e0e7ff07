// Has every Node and Python of a lasting sandbox load its part of rootfs/reseeders/. A one-shot
// call is never forked, and loads nothing.
#pragma once

#include <map>
#include <string>

namespace mayfly::rootfs {

/// Lets the image's Pythons find the reseeder without PYTHONPATH, which commands often replace.
/// Only while the template is baked.
void link_reseeder_into_pythons();

/// For a command or a session.
void add_reseeders(std::map<std::string, std::string>& env);

/// False until add_reseeders() has been called.
bool may_have_reseeders();

}  // namespace mayfly::rootfs
