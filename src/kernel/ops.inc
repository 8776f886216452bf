// Every instruction of the kernel IR. A pure one cannot trap and touches no memory, so the builder
// may share it and move it out of loops.
//
// clang-format off
//           enum       text          pure
FW_KERNEL_OP(Constant,  "constant",   true)   // `immediate` holds the bits of each lane
FW_KERNEL_OP(Buffer,    "buffer",     true)   // address of buffer number `immediate`
FW_KERNEL_OP(Size,      "size",       true)   // size number `immediate`
FW_KERNEL_OP(Scratch,   "scratch",    true)
FW_KERNEL_OP(Task,      "task",       true)

FW_KERNEL_OP(Ramp,      "ramp",       true)   // 0, 1, 2, ...
FW_KERNEL_OP(Splat,     "splat",      true)
FW_KERNEL_OP(Join,      "join",       true)   // a scalar for each lane
FW_KERNEL_OP(Shuffle,   "shuffle",    true)   // lanes `picks` of two vectors laid end to end
FW_KERNEL_OP(Lookup,    "lookup",     true)   // of 64 bytes, by their low 7 bits, in the table `picks`

FW_KERNEL_OP(Neg,       "neg",        true)   // these eight are for floats
FW_KERNEL_OP(Abs,       "abs",        true)
FW_KERNEL_OP(Sqrt,      "sqrt",       true)
FW_KERNEL_OP(Floor,     "floor",      true)
FW_KERNEL_OP(Ceil,      "ceil",       true)
FW_KERNEL_OP(Trunc,     "trunc",      true)
FW_KERNEL_OP(Round,     "round",      true)
FW_KERNEL_OP(MulAdd,    "mul_add",    true)   // rounds once where the CPU can
FW_KERNEL_OP(DotPairs,  "dot_pairs",  true)   // see dots.h; these four take i32 vectors
FW_KERNEL_OP(DotMixed,  "dot_mixed",  true)   // the first operand has the unsigned bytes
FW_KERNEL_OP(DotBytes,  "dot_bytes",  true)   // the sums are added to the third operand
FW_KERNEL_OP(DotHalves, "dot_halves", true)   // like DotMixed, with a 16-bit sum for each pair of bytes
FW_KERNEL_OP(DotFloats, "dot_floats", true)   // likewise for f32 vectors whose lanes hold two bfloat16
FW_KERNEL_OP(Add,       "add",        true)
FW_KERNEL_OP(Sub,       "sub",        true)
FW_KERNEL_OP(Mul,       "mul",        true)
FW_KERNEL_OP(Div,       "div",        true)   // integers: as in C, and the caller rules out a trap
FW_KERNEL_OP(Rem,       "rem",        true)   // likewise, and integers only
FW_KERNEL_OP(And,       "and",        true)
FW_KERNEL_OP(Or,        "or",         true)
FW_KERNEL_OP(Xor,       "xor",        true)
FW_KERNEL_OP(Shl,       "shl",        true)   // by less than the width
FW_KERNEL_OP(Shr,       "shr",        true)
FW_KERNEL_OP(Equal,     "equal",      true)
FW_KERNEL_OP(NotEqual,  "not_equal",  true)   // the one comparison that NaN satisfies
FW_KERNEL_OP(Less,      "less",       true)
FW_KERNEL_OP(LessEqual, "less_equal", true)
FW_KERNEL_OP(Select,    "select",     true)
FW_KERNEL_OP(Convert,   "convert",    true)   // a float out of an integer's range gives any value
FW_KERNEL_OP(Bitcast,   "bitcast",    true)
FW_KERNEL_OP(Any,       "any",        true)   // of a vector of bools
FW_KERNEL_OP(Count,     "count",      true)   // the true lanes, as an i64
FW_KERNEL_OP(Compress,  "compress",   true)   // see value.h
FW_KERNEL_OP(Library,   "library",    true)   // entry `immediate` of the math table, lane by lane
FW_KERNEL_OP(Advance,   "advance",    true)   // address + operand * `immediate` bytes

FW_KERNEL_OP(Load,      "load",       false)  // address [, ramp < active]; a vector of addresses gathers
FW_KERNEL_OP(Store,     "store",      false)  // value, address [, mask]; or scatters
                                              // for both, `immediate` is 1 if the vector is aligned
FW_KERNEL_OP(Stream,    "stream",     false)  // a non-temporal store: a vector, an address aligned to it or to a cache line
FW_KERNEL_OP(IsAligned, "is_aligned", true)   // whether the address is a multiple of `immediate`
FW_KERNEL_OP(Pin,       "pin",        false)  // see dots.h
FW_KERNEL_OP(Prefetch,  "prefetch",   false)  // any address will do

// See matrices.h. `picks` are the registers.
FW_KERNEL_OP(MatrixClaim,   "matrix_claim",   false)
FW_KERNEL_OP(MatrixRelease, "matrix_release", false)
FW_KERNEL_OP(MatrixZero,    "matrix_zero",    false)
FW_KERNEL_OP(MatrixLoad,    "matrix_load",    false)  // address, bytes from row to row
FW_KERNEL_OP(MatrixStream,  "matrix_stream",  false)  // likewise
FW_KERNEL_OP(MatrixStore,   "matrix_store",   false)  // likewise
FW_KERNEL_OP(MatrixFloats,  "matrix_floats",  false)  // sums, left, right
FW_KERNEL_OP(MatrixBytes,   "matrix_bytes",   false)  // `immediate`: 2 if left is signed, +1 if right is

// See threads.h.
FW_KERNEL_OP(Begin,         "begin",          false)  // `immediate` is the number of threads
FW_KERNEL_OP(Exit,          "exit",           false)
FW_KERNEL_OP(Thread,        "thread",         true)
FW_KERNEL_OP(Warp,          "warp_number",    true)
FW_KERNEL_OP(Barrier,       "barrier",        false)
FW_KERNEL_OP(WarpBarrier,   "warp_barrier",   false)
FW_KERNEL_OP(Exchange,      "exchange",       false)  // `immediate` is the distance
FW_KERNEL_OP(CopyStart,     "copy_start",     false)  // to, from, bytes
FW_KERNEL_OP(CopyCommit,    "copy_commit",    false)
FW_KERNEL_OP(CopyWait,      "copy_wait",      false)  // until `immediate` groups are left
FW_KERNEL_OP(FragmentLoad,  "fragment_load",  false)  // address; `immediate` is 1 to transpose
FW_KERNEL_OP(FragmentDot,   "fragment_dot",   false)  // left, right, sums; `immediate` is the dtype

// See hopper.h. Each calls the function of its name in hopper.cuh; `picks` are template arguments.
FW_KERNEL_OP(TensorMap,      "tensor_map",      true)   // address of map number `immediate`
FW_KERNEL_OP(KeepRegisters,  "keep_registers",  false)
FW_KERNEL_OP(AsyncFence,     "async_fence",     false)
FW_KERNEL_OP(MbarrierInit,   "mbarrier_init",   false)
FW_KERNEL_OP(MbarrierArrive, "mbarrier_arrive", false)
FW_KERNEL_OP(MbarrierExpect, "mbarrier_expect", false)
FW_KERNEL_OP(MbarrierWait,   "mbarrier_wait",   false)
FW_KERNEL_OP(TmaPrepare,     "tma_prepare",     false)
FW_KERNEL_OP(TmaPrefetch,    "tma_prefetch",    false)
FW_KERNEL_OP(TmaLoad,        "tma_load",        false)
FW_KERNEL_OP(TmaStore,       "tma_store",       false)
FW_KERNEL_OP(TmaWait,        "tma_wait",        false)
FW_KERNEL_OP(WgmmaFence,     "wgmma_fence",     false)  // the variables
FW_KERNEL_OP(Wgmma,          "wgmma",           false)
FW_KERNEL_OP(WgmmaCommit,    "wgmma_commit",    false)
FW_KERNEL_OP(WgmmaWait,      "wgmma_wait",      false)  // the variables that are then complete

FW_KERNEL_OP(Variable,  "variable",   false)
FW_KERNEL_OP(Get,       "get",        false)
FW_KERNEL_OP(Set,       "set",        false)
FW_KERNEL_OP(Loop,      "loop",       false)  // runs `body` with itself from 0 to operand - 1
FW_KERNEL_OP(If,        "if",         false)  // `immediate` is 1 if it is rarely taken
FW_KERNEL_OP(Fail,      "fail",       false)  // ends the task: check `immediate` met this value
FW_KERNEL_OP(Flag,      "flag",       false)  // likewise, but it goes on
// clang-format on
