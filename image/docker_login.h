// The credentials that `docker login` left with a credential helper. skopeo reads Docker's
// config.json, but ignores its credsStore, and looks for Docker Hub under another name.
#pragma once

#include <optional>
#include <string>

namespace mayfly::image {

/// Where Docker's own client looks.
std::string docker_config_file();

/// The text of that file, with the helper's credentials for `registry` written out in it. Nothing
/// if no helper has any. Throws if the helper fails.
std::optional<std::string> with_helpers_login(const std::string& config_file,
                                              const std::string& registry);

}  // namespace mayfly::image
