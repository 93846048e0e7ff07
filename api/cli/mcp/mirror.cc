#include "api/cli/mcp/mirror.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "agent/store/folders.h"
#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

using Kind = Stamp::Kind;

constexpr std::size_t kMaxNotes = 20;

Stamp stamp_in(const Stamps& stamps, const std::string& path) {
  const auto found = stamps.find(path);
  return found == stamps.end() ? Stamp() : found->second;
}

Stamp stamp_of(const GuestEntry& entry) {
  if (entry.is_link) {
    // The agent's JSON has U+FFFD for what is not UTF-8.
    const bool is_known = !entry.target.empty() && !entry.target.contains("\uFFFD");
    return {.kind = is_known ? Kind::kLink : Kind::kOther, .target = entry.target};
  }
  return entry.is_folder ? Stamp{Kind::kFolder}
                         : Stamp{Kind::kFile, entry.size, entry.modified, (entry.mode & 0100) != 0};
}

}  // namespace

void Mirror::sync_in(SandboxFiles& guest) {
  HostFolder::Scan scan = host_.scan(exclusions_);
  const Stamps& host = scan.stamps;
  note_left_out(std::move(scan.left_out));
  Stamps copy;
  try {
    copy = list_copy(guest);
  } catch (const base::Error& error) {
    if (error.kind() != base::ErrorKind::kFileNotFound) {
      throw;
    }
    guest.make_folder(share_.path, !share_.is_writable);
    is_new_ = true;
  }
  if (is_new_) {
    known_.clear();
  }
  for (const Stamps* side : {&host, static_cast<const Stamps*>(&copy)}) {
    for (const auto& [path, stamp] : *side) {
      known_[path];
    }
  }
  for (auto& [path, known] : known_) {
    const Known now{stamp_in(host, path), stamp_in(copy, path)};
    const bool copy_has_changed = now.guest != known.guest;
    if (copy_has_changed ? share_.is_writable && !is_new_ : now.host == known.host) {
      continue;
    }
    attempt("could not be brought in", path, [&] {
      if (now.host != now.guest) {
        push(guest, path, now.host, now.guest);
      }
      known = {now.host, now.host};
    });
  }
  std::erase_if(known_, [](const auto& entry) {
    return entry.second.host == Stamp() && entry.second.guest == Stamp();
  });
  is_new_ = false;
}

void Mirror::sync_out(SandboxFiles& guest) {
  if (!share_.is_writable || is_new_) {
    return;
  }
  const Stamps copy = list_copy(guest);
  room_ = 2 * HostFolder::kMaxBytes;
  // A file that was moved must be safe under its new name before the old one goes.
  if (!pull_changes(guest, copy)) {
    notes_.emplace_back("So nothing was deleted, for now.");
    return;
  }
  // What a folder holds goes before the folder does.
  for (auto& entry : known_ | std::views::reverse) {
    if (const Kind before = entry.second.guest.kind;
        before != Kind::kMissing && stamp_in(copy, entry.first).kind != before) {
      attempt("was not deleted", entry.first, [&] { remove(entry.first); });
    }
  }
  pull_changes(guest, copy);
}

/// But for those that have to wait for an entry of another kind to go. False if one failed.
bool Mirror::pull_changes(SandboxFiles& guest, const Stamps& copy) {
  bool is_whole = true;
  std::set<std::string> waiting;
  for (const auto& entry : copy) {
    const std::string& path = entry.first;
    const Stamp& before = known_[path].guest;
    if ((before.kind != Kind::kMissing && before.kind != entry.second.kind) ||
        waiting.contains(agent::Path(path).parent_path())) {
      waiting.insert(path);
    } else if (before != entry.second) {
      attempt("was not saved", path, [&] { pull(guest, path, entry.second); });
      is_whole &= before == entry.second;
    }
  }
  return is_whole;
}

void Mirror::remove(const std::string& path) {
  const Known known = std::exchange(known_[path], {});
  const Stamp& before = known.host;
  if (before.kind == Kind::kMissing) {
    return;
  }
  if (host_.stamp_of(path) != before || host_.is_obeyed(path, before.kind)) {
    base::fail(base::ErrorKind::kConflict, "the user has changed it, or version control obeys it");
  }
  if (before.kind == Kind::kFile && unsaved_.contains({known.guest.size, known.guest.modified})) {
    base::fail(base::ErrorKind::kConflict, "it was moved to a name that is not saved");
  }
  host_.remove(path, before.kind);
}

std::string Mirror::take_notes() {
  std::string lines;
  for (const std::string& note : notes_ | std::views::take(kMaxNotes)) {
    lines += note + "\n";
  }
  if (notes_.size() > kMaxNotes) {
    lines += fmt::format("The same goes for {} more.\n", notes_.size() - kMaxNotes);
  }
  notes_.clear();
  return lines;
}

/// The model has to know in every call, or it takes them for deleted.
void Mirror::note_left_out(std::vector<std::string> entries) {
  if (entries.empty()) {
    return;
  }
  std::ranges::sort(entries);
  std::string line = fmt::format("Left out of the copy of {}: ", base::printable(share_.path));
  for (const std::string& entry : entries | std::views::take(kMaxNotes)) {
    line += (&entry == entries.data() ? "" : ", ") + base::printable(entry);
  }
  if (entries.size() > kMaxNotes) {
    line += fmt::format(" and {} more", entries.size() - kMaxNotes);
  }
  notes_.push_back(line + ".");
}

/// A copy that is new to us keeps its excluded entries in the list, so that they are removed.
Stamps Mirror::list_copy(SandboxFiles& guest) {
  unsaved_.clear();
  Stamps stamps;
  for (const GuestEntry& entry : guest.list(share_.path, true)) {
    if (is_new_ || !exclusions_.cover(entry.name)) {
      stamps[entry.name] = stamp_of(entry);
      continue;
    }
    unsaved_.emplace(entry.size, entry.modified);
    if (share_.is_writable && !exclusions_.cover(agent::Path(entry.name).parent_path()) &&
        excluded_in_copy_.insert(entry.name).second) {
      notes_.push_back(base::printable(
          fmt::format("{}/{} was not saved: it is excluded.", share_.path, entry.name),
          base::kKiB));
    }
  }
  return stamps;
}

void Mirror::push(SandboxFiles& guest, const std::string& path, const Stamp& host,
                  const Stamp& copy) {
  const std::string target = share_.path + "/" + path;
  // Root's files are what makes the copy read-only for a server that runs as an ordinary user.
  const bool as_root = !share_.is_writable;
  if (copy.kind != Kind::kMissing && copy.kind != host.kind) {
    try {
      guest.remove(target, as_root);
    } catch (const base::Error& error) {
      // It may have gone with its folder.
      if (error.kind() != base::ErrorKind::kFileNotFound &&
          error.kind() != base::ErrorKind::kNotAFolder) {
        throw;
      }
    }
  }
  if (host.kind == Kind::kFolder) {
    guest.make_folder(target, as_root);
  } else if (host.kind == Kind::kLink) {
    guest.make_link(target, host.target, as_root);
  } else if (host.kind == Kind::kFile) {
    guest.write(target, {host.is_executable ? 0755 : 0644, host.modified, as_root},
                host_.open(path).get(), "it");
  }
}

/// What throws without noting the copy's stamp is tried again after the next call.
void Mirror::pull(SandboxFiles& guest, const std::string& path, const Stamp& copy) {
  Known& known = known_[path];
  if (host_.is_obeyed(path, copy.kind)) {
    known.guest = copy;
    unsaved_.emplace(copy.size, copy.modified);
    base::fail(base::ErrorKind::kInvalid, "version control could take commands from it");
  }
  if (copy.kind == Kind::kLink || copy.kind == Kind::kOther) {
    pull_link(path, copy);
    return;
  }
  if (copy.kind == Kind::kFolder) {
    host_.make_folder(path);
    known = {copy, copy};
    return;
  }
  const std::string ending = ".sandbox-" + base::random_hex(3);
  bool conflicts = false;
  host_.write(path, copy.is_executable, [&](TemporaryFile& draft) {
    guest.read(share_.path + "/" + path, [&](std::string_view bytes) {
      if (bytes.size() > room_) {
        base::fail(base::ErrorKind::kTooLarge, "the call has written too much");
      }
      room_ -= bytes.size();
      draft.append(bytes);
    });
    if (host_.would_start_repository(path, draft)) {
      known.guest = copy;
      unsaved_.emplace(copy.size, copy.modified);
      base::fail(base::ErrorKind::kInvalid, "git would take its folder for a bare repository");
    }
    conflicts = host_.stamp_of(path) != known.host;
    draft.add_to_name(conflicts ? ending : "");
  });
  known.guest = copy;
  if (conflicts) {
    base::fail(base::ErrorKind::kConflict, "the user has another there, so this one is {}{}", path,
               ending);
  }
  known.host = host_.stamp_of(path);
}

/// A link holds no data, so one that is refused is not tried again.
void Mirror::pull_link(const std::string& path, const Stamp& copy) {
  Known& known = known_[path];
  known.guest = copy;
  if (copy.kind != Kind::kLink) {
    base::fail(base::ErrorKind::kInvalid, "it is a link whose text cannot be read");
  }
  if (const Stamp host = host_.stamp_of(path); host != copy) {
    if (host != known.host) {
      base::fail(base::ErrorKind::kConflict, "the user has another there");
    }
    host_.make_link(path, copy.target);
  }
  known.host = copy;
}

/// One entry's failure costs none of the others.
void Mirror::attempt(std::string_view what, const std::string& path,
                     const std::function<void()>& step) {
  try {
    step();
  } catch (const base::Error& error) {
    notes_.push_back(base::printable(
        fmt::format("{}/{} {}: {}.", share_.path, path, what, error.what()), base::kKiB));
  }
}

}  // namespace mayfly::api::cli
