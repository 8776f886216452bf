// The memory that one call works in. Callers without their own draw on one pool, so a process
// holds as many as it has calls in progress, however many graphs it has compiled.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/dispatch.h"
#include "runtime/host.h"
#include "runtime/pages.h"

namespace fw::runtime {

// Pages that are kept from one use to the next, so that they are faulted in only once.
class Block {
 public:
  // Earlier contents and addresses are lost.
  std::byte* reserve(size_t bytes);

 private:
  Pages pages_;
  int small_uses_ = 0;  // in a row
};

struct Workspace {
  std::vector<Block> arenas;
  std::vector<Handle> device_arenas;  // from the host, for one call
  Block scratch;

  // A call's tables are here to keep their capacity.
  std::vector<int64_t> sizes;    // by SizeId
  std::vector<void*> addresses;  // by BufferId
  std::vector<Handle> handles;   // likewise
  std::vector<Job> jobs;
  std::vector<Round> rounds;
  std::vector<void*> buffer_arguments;
  std::vector<int64_t> size_arguments;
  std::vector<Share> shares;
  Values measured;  // the buffer in hand

  // For the regions that the program calls.
  std::unique_ptr<Workspace> inner;
  Values operands;
  Values returned;
};

struct ReturnToPool {
  void operator()(Workspace* workspace) const;
};

using WorkspaceLoan = std::unique_ptr<Workspace, ReturnToPool>;

WorkspaceLoan borrow_workspace();

// Gives the pool's memory back to the system, but for the workspaces that are on loan.
void free_idle_workspaces();

}  // namespace fw::runtime
