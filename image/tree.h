// An image's files, in memory, as its layers build them up. No path in an image ever reaches the
// host's file system, so there is nothing for a symlink or a ".." to escape to.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "image/budget.h"
#include "image/spool.h"

namespace mayfly::image {

/// The defaults are those of a folder that a path only implies.
struct Attributes {
  mode_t mode = S_IFDIR | 0755;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  timespec mtime{};
  /// The value of security.capability, if there is one.
  std::string capability;
};

struct Node;

struct Child {
  /// Hard links share one.
  std::shared_ptr<Node> node;
  /// The last layer that wrote this name, or anything below it.
  unsigned layer = 0;
};

struct Node {
  Attributes attributes;

  std::uint64_t size = 0;
  std::vector<Run> runs;

  std::string target;

  std::map<std::string, Child, std::less<>> children;
  /// The last layer that had an entry for this folder, and the last that hid what was in it.
  unsigned described_in = 0;
  unsigned cleared_in = 0;

  bool is(mode_t type) const { return (attributes.mode & S_IFMT) == type; }
};

class Tree {
 public:
  explicit Tree(Budget& budget) : budget_(budget) {}

  const Node& root() const { return *root_.node; }

  /// Replaces what is at `path`, except that a folder over a folder keeps what is inside.
  void add(std::string_view path, Node node);
  void add_hard_link(std::string_view path, std::string_view target);

  /// Hides what lower layers put at `name` in `folder`; without a name, all that they put in it.
  void hide(std::string_view folder, std::optional<std::string_view> name);

  void finish_layer();

 private:
  enum class Walk : std::uint8_t { kMake, kFind, kFindThroughLowerLinks, kFindWithoutLinks };

  struct Folder {
    Node* node = nullptr;
    std::size_t depth = 0;
  };

  struct Whiteout {
    std::string folder;
    std::optional<std::string> name;
  };

  Folder walk(std::span<const std::string_view> names, Walk how, std::string_view path);
  Child& place_for(std::string_view path);
  bool apply(const Whiteout& whiteout, Walk how);
  bool keep_only_this_layer(Child& child);
  void clear(Node& folder);

  Budget& budget_;
  Child root_{.node = std::make_shared<Node>()};
  unsigned layer_ = 1;
  std::vector<Whiteout> postponed_;
};

}  // namespace mayfly::image
