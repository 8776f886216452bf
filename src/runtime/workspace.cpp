#include "runtime/workspace.h"

#include <array>
#include <atomic>

#include "base/error.h"

namespace fw::runtime {
namespace {

// A block gives its pages back after this many uses in a row that needed under a quarter of them.
// One huge call then does not hold memory for good, and a model of many graphs does not thrash.
constexpr int kSmallUsesBeforeShrinking = 1024;

// There is no lock for a fork to leave held, and no destructor to race with a call during exit.
constinit std::array<std::atomic<Workspace*>, 64> idle_workspaces{};

// Spare pages cost nothing until they are touched, and sequences tend to grow. But they do count
// towards a limit on the address space.
Pages with_room_to_grow(size_t bytes) {
  try {
    return Pages(bytes + (bytes / 4));
  } catch (const OutOfMemory&) {
    return Pages(bytes);
  }
}

}  // namespace

std::byte* Block::reserve(size_t bytes) {
  small_uses_ = bytes < pages_.size() / 4 ? small_uses_ + 1 : 0;
  if (bytes > pages_.size() || small_uses_ == kSmallUsesBeforeShrinking) {
    pages_ = {};
    pages_ = with_room_to_grow(bytes);
    small_uses_ = 0;
  }
  return pages_.data();
}

WorkspaceLoan borrow_workspace() {
  for (std::atomic<Workspace*>& slot : idle_workspaces) {
    if (Workspace* workspace = slot.exchange(nullptr)) return WorkspaceLoan(workspace);
  }
  return WorkspaceLoan(new Workspace);
}

void free_idle_workspaces() {
  for (std::atomic<Workspace*>& slot : idle_workspaces) delete slot.exchange(nullptr);
}

void ReturnToPool::operator()(Workspace* workspace) const {
  for (std::atomic<Workspace*>& slot : idle_workspaces) {
    Workspace* empty = nullptr;
    if (slot.compare_exchange_strong(empty, workspace)) return;
  }
  delete workspace;
}

}  // namespace fw::runtime
