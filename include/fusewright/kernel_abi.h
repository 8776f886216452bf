/* Where generated kernels and the runtime meet. This header is C and stands alone.
 *
 * A kernel is position-independent and imports no symbols: all it needs arrives in its call. Its
 * work is cut into numbered tasks, which may run in any order, on any threads. */
#ifndef FUSEWRIGHT_KERNEL_ABI_H
#define FUSEWRIGHT_KERNEL_ABI_H

#include <stdint.h>

#define FW_KERNEL_ABI_VERSION 1

/* Scratch memory and the arena's buffers start at a multiple of this many bytes. */
#define FW_KERNEL_ALIGNMENT 64

/* The C library functions that a kernel may call, in the order of its math table. Each takes and
 * returns doubles. Append only. */
/* clang-format off */
#define FW_MATH_FUNCTIONS(UNARY, BINARY)                                             \
  UNARY(erf) UNARY(erfc) UNARY(exp2) UNARY(expm1) UNARY(log2)                        \
  UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) \
  UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(asinh) UNARY(acosh) UNARY(atanh)         \
  BINARY(pow) BINARY(atan2) BINARY(fmod)
/* clang-format on */

#define FW_UNARY_FIELD(name) double (*name)(double);
#define FW_BINARY_FIELD(name) double (*name)(double, double);
typedef struct fw_math_table {
  FW_MATH_FUNCTIONS(FW_UNARY_FIELD, FW_BINARY_FIELD)
} fw_math_table;
#undef FW_UNARY_FIELD
#undef FW_BINARY_FIELD

typedef struct fw_kernel_call {
  void* const* buffers;
  const int64_t* sizes;
  void* scratch; /* The calling thread's own. Its contents do not last from one task to the next. */
  const fw_math_table* math;
  int64_t* fault; /* A failed check stores the offending value here. */
} fw_kernel_call;

/* Runs one task. Returns 0, or 1 + the number of the check that stopped it. */
typedef int32_t (*fw_kernel)(const fw_kernel_call* call, int64_t task);

#endif
