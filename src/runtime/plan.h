// What all calls of one program share. Private to this folder.
#pragma once

#include <memory>
#include <vector>

#include "program/program.h"
#include "runtime/device.h"
#include "runtime/image.h"
#include "runtime/signature.h"
#include "runtime/size_plan.h"
#include "runtime/team.h"

namespace fw::runtime {

struct Plan {
  // The program must be valid, and outlive it.
  Plan(const program::Program& source, const DeviceLoader& load);

  const program::Program& program;
  Signature signature{program};
  SizePlan sizes{program};
  std::unique_ptr<Device> device;
  std::optional<Image> image;  // if there is no device
  Team team;
  std::vector<std::unique_ptr<const Plan>> regions;
  size_t kernels = 0;  // of all launches together
  size_t buffer_arguments = 0;
  size_t size_arguments = 0;
};

}  // namespace fw::runtime
