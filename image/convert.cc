#include "image/convert.h"

#include <cstdio>
#include <filesystem>

#include "image/disk.h"
#include "image/fetch.h"
#include "image/layer.h"
#include "image/path.h"

namespace mayfly::image {

Manifest convert(Conversion conversion, const std::function<void(const std::string&)>& report) {
  const Source source = source_of(conversion.reference);
  report(fmt::format("Fetching {}", in_quotes(source.name)));
  const std::string blobs = fetch(source, conversion.scratch, conversion.budget, report);
  Manifest manifest = read_manifest(blobs);

  Spool spool(conversion.scratch);
  Tree tree(conversion.budget);
  for (std::size_t i = 0; i < manifest.layers.size(); ++i) {
    report(fmt::format("Reading layer {} of {}", i + 1, manifest.layers.size()));
    try {
      apply_layer(manifest.layers[i].file, tree, spool, conversion.budget);
    } catch (const base::Error& error) {
      base::fail(error.kind(), "layer {}: {}", i + 1, error.what());
    }
  }
  std::filesystem::remove_all(blobs);
  add_lost_and_found(tree);

  report("Writing the disk");
  const std::string draft = conversion.scratch + "/disk";
  write_disk(tree, spool, draft, conversion.disk_bytes);
  base::check(std::rename(draft.c_str(), conversion.out.c_str()), "cannot create {}",
              conversion.out);
  return manifest;
}

}  // namespace mayfly::image
