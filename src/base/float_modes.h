// A thread's floating-point modes: rounding, and whether subnormal numbers are flushed to zero.
#pragma once

#include <cfenv>

namespace fw {

// Sets this thread's modes for as long as it lives. Whatever is computed once and then kept, such
// as a folded constant, is computed in the default modes, so that one caller's do not outlast it.
class FloatModes {
 public:
  explicit FloatModes(const std::fenv_t* modes = FE_DFL_ENV) {
    std::fegetenv(&previous_);
    std::fesetenv(modes);
  }
  ~FloatModes() { std::fesetenv(&previous_); }
  FloatModes(const FloatModes&) = delete;
  FloatModes& operator=(const FloatModes&) = delete;

 private:
  std::fenv_t previous_{};
};

}  // namespace fw
