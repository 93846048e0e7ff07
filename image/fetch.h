// Has skopeo copy an image's manifest, config and layers into a folder. skopeo checks each against
// its digest, and follows the host's settings for credentials, mirrors and signatures.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "image/budget.h"

namespace mayfly::image {

struct Source {
  /// As skopeo spells it. It starts with a transport, so it cannot pass for an option.
  std::string name;
  /// Its host and any port. Empty for an image that is in none.
  std::string registry;
  /// A registry on this machine, which is not asked for a certificate.
  bool on_loopback = false;
};

/// A reference that names no transport is an image in a registry.
Source source_of(std::string_view reference);

/// Returns the folder that it made in `scratch`, which is laid out as skopeo's "dir:".
/// `report` hears of a failure that it goes on from.
std::string fetch(const Source& source, const std::string& scratch, Budget& budget,
                  const std::function<void(const std::string&)>& report);

}  // namespace mayfly::image
