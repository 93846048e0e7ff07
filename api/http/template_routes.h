// Templates, and the sandboxes in which they are built.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http {

Task<> get_templates(Request& request);
Task<> get_template(Request& request);
Task<> post_template(Request& request);
Task<> delete_template(Request& request);

Task<> post_build(Request& request);
/// The body is the frames kRequest kData* kGo. Each kData starts with its offset in the disk.
Task<> post_build_from_image(Request& request);

}  // namespace mayfly::api::http
