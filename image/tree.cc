#include "image/tree.h"

#include <algorithm>
#include <utility>

#include "image/path.h"

namespace mayfly::image {
namespace {

/// Forty long symlinks would otherwise let each short entry cost 80,000 steps.
constexpr std::size_t kMaxStepsInPath = 1024;

/// The child called `name`, which has no node if it is new. `depth` counts it.
Child& child_named(Node& folder, std::string_view name, std::size_t depth, std::string_view path) {
  if (name.size() > kMaxNameBytes) {
    base::fail(base::ErrorKind::kTooLarge, "{} has a name longer than the limit of {} bytes",
               in_quotes(path), kMaxNameBytes);
  }
  if (depth > kMaxDepth) {
    base::fail(base::ErrorKind::kTooLarge, "{} lies deeper than the limit of {} folders",
               in_quotes(path), kMaxDepth);
  }
  return folder.children[std::string(name)];
}

}  // namespace

void Tree::add(std::string_view path, Node node) {
  Child& place = place_for(path);
  if (&place == &root_ && !node.is(S_IFDIR)) {
    base::fail(base::ErrorKind::kInvalid, "{} would replace the image's root", in_quotes(path));
  }
  if (place.node && place.node->is(S_IFDIR) && node.is(S_IFDIR)) {
    place.node->attributes = std::move(node.attributes);
  } else {
    place.node = std::make_shared<Node>(std::move(node));
  }
  place.node->described_in = layer_;
}

void Tree::add_hard_link(std::string_view path, std::string_view target) {
  const auto names = names_from_root(target);
  std::shared_ptr<Node> node;
  if (!names.empty()) {
    const Node* folder = walk(std::span(names).first(names.size() - 1), Walk::kFind, target).node;
    if (folder != nullptr && folder->children.contains(names.back())) {
      node = folder->children.find(names.back())->second.node;
    }
  }
  if (!node || node->is(S_IFDIR)) {
    base::fail(base::ErrorKind::kInvalid, "{} is a hard link to {}, which is no file in the image",
               in_quotes(path), in_quotes(target));
  }
  Child& place = place_for(path);
  if (&place == &root_) {
    base::fail(base::ErrorKind::kInvalid, "{} would replace the image's root", in_quotes(path));
  }
  place.node = std::move(node);
}

void Tree::hide(std::string_view folder, std::optional<std::string_view> name) {
  Whiteout whiteout{.folder = std::string(folder), .name = std::optional<std::string>(name)};
  // A symlink on the way may yet be replaced by this layer, and then its target must stay whole.
  if (!apply(whiteout, Walk::kFindWithoutLinks)) {
    postponed_.push_back(std::move(whiteout));
  }
}

void Tree::finish_layer() {
  for (const Whiteout& whiteout : postponed_) {
    apply(whiteout, Walk::kFindThroughLowerLinks);
  }
  postponed_.clear();
  ++layer_;
}

/// The folder that `names` lead to, as the kernel would find it with this tree for its root.
Tree::Folder Tree::walk(std::span<const std::string_view> names, Walk how, std::string_view path) {
  std::vector<std::string_view> ahead(names.rbegin(), names.rend());
  std::vector<Child*> trail = {&root_};
  std::size_t symlinks = 0;
  for (std::size_t steps = 0; !ahead.empty(); ++steps) {
    if (symlinks > kMaxSymlinksInPath || steps == kMaxStepsInPath) {
      base::fail(base::ErrorKind::kInvalid, "{} leads through too many symlinks or folders",
                 in_quotes(path));
    }
    const std::string_view name = ahead.back();
    ahead.pop_back();
    if (name == "..") {
      trail.resize(std::max<std::size_t>(trail.size() - 1, 1));
      continue;
    }
    Node& folder = *trail.back()->node;
    const auto found = folder.children.find(name);
    Child* child = found == folder.children.end() ? nullptr : &found->second;
    if (child != nullptr && child->node->is(S_IFLNK)) {
      if (how == Walk::kFindWithoutLinks ||
          (how == Walk::kFindThroughLowerLinks && child->layer == layer_)) {
        return {};
      }
      ++symlinks;
      const std::string& target = child->node->target;
      const auto more = split_path(target);
      ahead.insert(ahead.end(), more.rbegin(), more.rend());
      trail.resize(target.starts_with('/') ? 1 : trail.size());
      continue;
    }
    if (child == nullptr || !child->node->is(S_IFDIR)) {
      if (how != Walk::kMake) {
        return {};
      }
      budget_.entries.spend(1);
      budget_.path_bytes.spend(name.size());
      child = &child_named(folder, name, trail.size(), path);
      *child = {.node = std::make_shared<Node>(), .layer = layer_};
    }
    trail.push_back(child);
  }
  if (how == Walk::kMake) {
    for (Child* each : trail) {
      each->layer = layer_;
    }
  }
  return {.node = trail.back()->node.get(), .depth = trail.size() - 1};
}

Child& Tree::place_for(std::string_view path) {
  const auto names = names_from_root(path);
  if (names.empty()) {
    return root_;
  }
  const Folder folder = walk(std::span(names).first(names.size() - 1), Walk::kMake, path);
  Child& place = child_named(*folder.node, names.back(), folder.depth + 1, path);
  place.layer = layer_;
  return place;
}

/// Returns whether it found the whiteout's folder.
bool Tree::apply(const Whiteout& whiteout, Walk how) {
  Node* folder = walk(names_from_root(whiteout.folder), how, whiteout.folder).node;
  if (folder == nullptr) {
    return false;
  }
  if (!whiteout.name) {
    clear(*folder);
  } else if (const auto found = folder->children.find(*whiteout.name);
             found != folder->children.end() && !keep_only_this_layer(found->second)) {
    folder->children.erase(found);
  }
  return true;
}

/// Returns whether anything is left.
bool Tree::keep_only_this_layer(Child& child) {
  if (child.layer == layer_ && child.node->is(S_IFDIR)) {
    if (child.node->described_in != layer_) {
      child.node->attributes = {};
    }
    clear(*child.node);
  }
  return child.layer == layer_;
}

void Tree::clear(Node& folder) {
  // Once is enough, which keeps a layer of many whiteouts linear.
  if (std::exchange(folder.cleared_in, layer_) != layer_) {
    for (auto each = folder.children.begin(); each != folder.children.end();) {
      each = keep_only_this_layer(each->second) ? std::next(each) : folder.children.erase(each);
    }
  }
}

}  // namespace mayfly::image
