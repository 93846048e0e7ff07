// A real `mayfly serve`, beside the peer on the same KVM, with a state folder of its own.
#pragma once

#include <string>
#include <vector>

#include "api/cli/client.h"
#include "base/process.h"

namespace mayfly::bench {

class OwnAgent {
 public:
  OwnAgent();
  OwnAgent(const OwnAgent&) = delete;
  /// Deletes its sandboxes, whose VMMs would outlive it.
  ~OwnAgent();

  /// A connection, for one thread.
  api::cli::Client connect() const;

  base::Value post(const std::string& path, const base::Json& body);
  /// Returns the sandbox's path.
  std::string create(const std::string& template_name);
  std::string create(const std::string& template_name, base::Json fields);
  void delete_sandboxes();

  /// Waits for what follows a reply: VMs are destroyed, and the next ones made ready.
  void settle();

 private:
  std::string key_;
  base::Process process_;
  std::string url_;
  api::cli::Client client_;
  std::vector<std::string> sandboxes_;
};

/// Throws unless the reply to a run, a command or a cell has this output.
void expect_output(const base::Value& reply, std::string_view output);

}  // namespace mayfly::bench
