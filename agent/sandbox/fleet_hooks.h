// All that this host's sandboxes need from a fleet. agent/fleet implements it.
#pragma once

#include <string>

#include "agent/store/layer_stack.h"
#include "agent/store/store.h"

namespace mayfly::agent {

class Sandbox;

class FleetHooks {
 public:
  virtual ~FleetHooks() = default;

  virtual std::string host_name() const = 0;

  // Records. These throw kBusy while etcd is out of reach.
  virtual void require_connected() const = 0;
  /// Learns what other hosts have stored.
  virtual Task<> catch_up() = 0;
  /// Stores a key, a snapshot or a tenant's template for all hosts, with its files.
  virtual Task<> commit(Store::Change change) = 0;

  // Ownership. A sandbox calls these four during its own changes.
  /// Marks the fleet's record as running. Throws kBusy unless this host may start the VM.
  virtual Task<> claim(const Sandbox& sandbox) = 0;
  /// Notes that the fleet's record is out of date. It is published soon, even without publish().
  virtual void note_change(const std::string& sandbox_id) = 0;
  virtual Task<> publish(const Sandbox& sandbox) = 0;
  /// Removes the fleet's record. Throws kBusy if that names another host.
  virtual Task<> withdraw(std::string sandbox_id) = 0;
  /// Publishes the sandbox again, because a snapshot has uploaded the files of its last save.
  virtual Task<> publish_save(Sandbox& sandbox) = 0;

  // Layers.
  /// Downloads the files that this host lacks.
  virtual Task<> fetch(LayerStack stack) = 0;
  /// Has the next fetch() replace the files, because one of them is damaged.
  virtual void distrust(const LayerStack& stack) = 0;
  virtual std::uint64_t fetched_bytes() const = 0;
};

}  // namespace mayfly::agent
