#include "bench/parts.h"

#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::bench {
namespace {

std::string chosen_template(const Options& options) { return options.template_name; }
std::string default_template(const Options&) { return agent::kDefaultTemplate; }

// The peer's snapshots are baked on the image that its other VMs write to, so they are used first.
constexpr std::array kParts = {
    Part{"tiny", "process start to a restored tiny guest's first output", measure_tiny},
    Part{"calls", "print(1), request to result", measure_calls, chosen_template},
    Part{"rate", "sustained calls, teardown included", measure_rate, chosen_template},
    Part{"memory", "the fall in available memory for each code-interpreter sandbox", measure_memory,
         default_template},
    Part{"fork", "a parent's pause, with 64 MiB written of 512", measure_fork, chosen_template},
    Part{"boot", "process start to a booted guest's first answer", measure_boot, chosen_template},
    Part{"io", "disk, vsock and network throughput", measure_io, chosen_template},
    Part{"gateway", "throughput through the gateway and over a plain tap", measure_gateway,
         chosen_template},
};

}  // namespace

std::vector<Part> parts_named(std::string_view list) {
  std::set<std::string> wanted;
  std::istringstream names{std::string(list)};
  for (std::string name; std::getline(names, name, ',');) {
    wanted.insert(base::fold(name));
  }
  std::vector<Part> parts;
  std::string known;
  for (const Part& part : kParts) {
    known += fmt::format("{}{}", known.empty() ? "" : ", ", part.name);
    if (list.empty() || wanted.erase(std::string(part.name)) != 0) {
      parts.push_back(part);
    }
  }
  if (!wanted.empty()) {
    base::fail(base::ErrorKind::kInvalid, "with --firecracker, --only takes any of {}, not \"{}\"",
               known, base::printable(*wanted.begin()));
  }
  return parts;
}

Path our_vmm() { return agent::install_folder() / "bin/mayfly-vmm"; }

agent::Definition definition_of(const std::string& template_name) {
  const std::vector<agent::Definition> catalog = agent::read_catalog();
  const auto found = std::ranges::find(catalog, template_name, &agent::Definition::name);
  if (found == catalog.end()) {
    base::fail(base::ErrorKind::kNotFound, "there is no template \"{}\"",
               base::printable(template_name));
  }
  return *found;
}

}  // namespace mayfly::bench
