// Measures the VMs for admission.h, often enough that they cannot fill the host in between, and
// shares the CPU and the disk evenly between tenants.
//
// Its work does not grow with the number of idle VMs. Each round measures the active ones, a few of
// the others, and the host's total. Only if that total has moved in a way that the measured VMs do
// not explain are all of them measured.
#pragma once

#include "agent/runtime/admission.h"
#include "agent/runtime/pressure.h"
#include "agent/runtime/spawner.h"

namespace mayfly::agent {

class Monitor {
 public:
  Monitor(const Spawner& spawner, Admission& admission, Pressure& pressure, bool is_emulated);

  /// Must run for as long as there are VMs.
  Task<> run();

  void measure(Account& account);

  /// Divides the weight of one VM between all of its tenant's that are active. A cgroup for each
  /// tenant would do the same, but a pooled VM's tenant is not known when its process starts, and
  /// moving a process takes milliseconds under a global lock.
  void set_weight(Account& account) const;

 private:
  Task<> measure_next(Account::List& accounts, std::size_t count);
  HostMemory read_host();
  std::uint64_t room() const;
  Clock::duration time_to_next_round(const HostMemory& host) const;

  const Spawner& spawner_;
  Admission& admission_;
  Pressure& pressure_;
  bool is_emulated_;
  /// The range, since all VMs were last measured, of the host's private memory less the VMs'.
  std::int64_t least_unexplained_ = INT64_MAX;
  std::int64_t most_unexplained_ = INT64_MIN;
};

}  // namespace mayfly::agent
