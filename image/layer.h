// Applies the entries of one layer to the tree.
#pragma once

#include <string>

#include "image/budget.h"
#include "image/spool.h"
#include "image/tree.h"

namespace mayfly::image {

void apply_layer(const std::string& file, Tree& tree, Spool& spool, Budget& budget);

}  // namespace mayfly::image
