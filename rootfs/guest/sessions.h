// The interpreters that keep their variables from one cell to the next.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "rootfs/guest/connection.h"
#include "rootfs/guest/pythons.h"

namespace mayfly::rootfs {

class Sessions {
 public:
  Sessions(System& system, Pythons& pythons) : system_(system), pythons_(pythons) {}

  void open(const protocol::guest::OpenSession& request);

  /// Kills it with every descendant, even in the middle of a cell.
  void close(const std::string& id);
  void close_all();

  /// Sends all of the answer but the Done.
  void run(Connection& agent, const protocol::guest::Cell& cell, int cancelled);

 private:
  struct Session {
    std::unique_ptr<Process> python;
    /// Between cells, Leftovers has the outputs.
    Leftovers::Id outputs = 0;
    bool is_busy = false;
  };

  /// The caller holds the lock.
  std::shared_ptr<Session> find(const std::string& id) const;

  void reserve_place();
  std::shared_ptr<Session> begin_cell(const std::string& id);
  void end_cell(const std::string& id, Session& session, bool goes_on);
  Leftovers::Id drop_output_of(Process& python);

  System& system_;
  Pythons& pythons_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Session>> sessions_;
  std::size_t opening_ = 0;
};

}  // namespace mayfly::rootfs
