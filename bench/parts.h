// The parts of the comparison. Each works in the current folder, on the KVM that it finds.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "agent/templates/catalog.h"
#include "bench/api_vmm.h"
#include "bench/report.h"

namespace mayfly::bench {

struct Options {
  Path peer;
  /// Empty if there is none, or if we may not run it.
  Path jailer;
  unsigned runs = 0;
  unsigned seconds = 0;
  unsigned sandboxes = 0;
  std::string template_name;

  /// For work that takes `times` as long as a call.
  unsigned fewer_runs(unsigned times) const { return (runs + times - 1) / times; }
};

struct Part {
  std::string_view name;
  std::string_view title;
  void (*measure)(const Options&, Results&);
  /// The template that it needs, if it runs Linux.
  std::string (*template_name)(const Options&) = nullptr;
};

/// Those of a list such as "calls,fork", in their own order; all for an empty list.
std::vector<Part> parts_named(std::string_view list);

agent::Definition definition_of(const std::string& template_name);

Path our_vmm();

void measure_tiny(const Options& options, Results& results);
void measure_calls(const Options& options, Results& results);
void measure_rate(const Options& options, Results& results);
void measure_fork(const Options& options, Results& results);
void measure_boot(const Options& options, Results& results);
void measure_io(const Options& options, Results& results);
void measure_gateway(const Options& options, Results& results);
void measure_memory(const Options& options, Results& results);
/// It needs neither the peer nor KVM.
void measure_scale(const Options& options, Results& results);

}  // namespace mayfly::bench
