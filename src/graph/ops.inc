// Every primitive, once. The enum, the printer, the parser and the type checker come from here.
//
// Operands of an elementwise op have one shape and, but for where's condition, one dtype:
// broadcasts and promotions are nodes of their own. Integers wrap at their width. A 16-bit float
// result may keep float32 precision until it is stored or bitcast; a cast to 16 bits always rounds.
//
// clang-format off
//    enum       text          inputs  kind         type rule        dtypes
FW_OP(Input,     "input",      0,      Source,      laid_out_type,   Any)       // strides, name
FW_OP(Constant,  "constant",   0,      Source,      constant_type,   Known)     // data
FW_OP(Size,      "size",       0,      Source,      size_type,       Known)     // sizes[0], as i64[]
FW_OP(Iota,      "iota",       0,      Source,      iota_type,       Known)     // 0, 1, ... as i64[n]

FW_OP(Copy,      "copy",       1,      Elementwise, same_as_inputs,  Known)     // `text` says what asked for it
FW_OP(Neg,       "neg",        1,      Elementwise, same_as_inputs,  Numbers)
FW_OP(Abs,       "abs",        1,      Elementwise, same_as_inputs,  Numbers)
FW_OP(Not,       "not",        1,      Elementwise, same_as_inputs,  Bits)
FW_OP(Floor,     "floor",      1,      Elementwise, same_as_inputs,  Floats)
FW_OP(Ceil,      "ceil",       1,      Elementwise, same_as_inputs,  Floats)
FW_OP(Trunc,     "trunc",      1,      Elementwise, same_as_inputs,  Floats)
FW_OP(Round,     "round",      1,      Elementwise, same_as_inputs,  Floats)    // ties to even
FW_OP(Sqrt,      "sqrt",       1,      Elementwise, same_as_inputs,  Floats)
FW_OP(Add,       "add",        2,      Elementwise, same_as_inputs,  Numbers)
FW_OP(Sub,       "sub",        2,      Elementwise, same_as_inputs,  Numbers)
FW_OP(Mul,       "mul",        2,      Elementwise, same_as_inputs,  Numbers)
FW_OP(Div,       "div",        2,      Elementwise, same_as_inputs,  Numbers)   // integers: toward 0; by 0 is an error
FW_OP(Rem,       "rem",        2,      Elementwise, same_as_inputs,  Numbers)   // C's % and fmod; integers: by 0 is an error
FW_OP(Max,       "max",        2,      Elementwise, same_as_inputs,  Ordered)   // NaN if either is; the first if they are equal
FW_OP(Min,       "min",        2,      Elementwise, same_as_inputs,  Ordered)   // likewise
FW_OP(And,       "and",        2,      Elementwise, same_as_inputs,  Bits)
FW_OP(Or,        "or",         2,      Elementwise, same_as_inputs,  Bits)
FW_OP(Xor,       "xor",        2,      Elementwise, same_as_inputs,  Bits)
FW_OP(Shl,       "shl",        2,      Elementwise, same_as_inputs,  Integers)  // a count outside [0, bits) shifts every bit out
FW_OP(Shr,       "shr",        2,      Elementwise, same_as_inputs,  Integers)  // likewise; signed types keep their sign
FW_OP(Equal,     "equal",      2,      Elementwise, bool_of_inputs,  Ordered)
FW_OP(NotEqual,  "not_equal",  2,      Elementwise, bool_of_inputs,  Ordered)
FW_OP(Less,      "less",       2,      Elementwise, bool_of_inputs,  Ordered)
FW_OP(LessEqual, "less_equal", 2,      Elementwise, bool_of_inputs,  Ordered)
FW_OP(Where,     "where",      3,      Elementwise, where_type,      Known)
FW_OP(Cast,      "cast",       1,      Elementwise, cast_type,       Known)     // to narrower floats by way of float32, as in PyTorch
FW_OP(Bitcast,   "bitcast",    1,      Elementwise, bitcast_type,    Codes)     // between dtypes of one width

FW_OP(Exp,       "exp",        1,      Math,        same_as_inputs,  Floats)
FW_OP(Exp2,      "exp2",       1,      Math,        same_as_inputs,  Floats)
FW_OP(Expm1,     "expm1",      1,      Math,        same_as_inputs,  Floats)
FW_OP(Log,       "log",        1,      Math,        same_as_inputs,  Floats)
FW_OP(Log2,      "log2",       1,      Math,        same_as_inputs,  Floats)
FW_OP(Log10,     "log10",      1,      Math,        same_as_inputs,  Floats)
FW_OP(Log1p,     "log1p",      1,      Math,        same_as_inputs,  Floats)
FW_OP(Erf,       "erf",        1,      Math,        same_as_inputs,  Floats)
FW_OP(Erfc,      "erfc",       1,      Math,        same_as_inputs,  Floats)
FW_OP(Sin,       "sin",        1,      Math,        same_as_inputs,  Floats)
FW_OP(Cos,       "cos",        1,      Math,        same_as_inputs,  Floats)
FW_OP(Tan,       "tan",        1,      Math,        same_as_inputs,  Floats)
FW_OP(Asin,      "asin",       1,      Math,        same_as_inputs,  Floats)
FW_OP(Acos,      "acos",       1,      Math,        same_as_inputs,  Floats)
FW_OP(Atan,      "atan",       1,      Math,        same_as_inputs,  Floats)
FW_OP(Sinh,      "sinh",       1,      Math,        same_as_inputs,  Floats)
FW_OP(Cosh,      "cosh",       1,      Math,        same_as_inputs,  Floats)
FW_OP(Tanh,      "tanh",       1,      Math,        same_as_inputs,  Floats)
FW_OP(Asinh,     "asinh",      1,      Math,        same_as_inputs,  Floats)
FW_OP(Acosh,     "acosh",      1,      Math,        same_as_inputs,  Floats)
FW_OP(Atanh,     "atanh",      1,      Math,        same_as_inputs,  Floats)
FW_OP(Pow,       "pow",        2,      Math,        same_as_inputs,  Floats)
FW_OP(Atan2,     "atan2",      2,      Math,        same_as_inputs,  Floats)
FW_OP(Philox,    "philox",     2,      Math,        same_as_inputs,  Longs)     // of a key and a counter: see base/philox.h

FW_OP(Reshape,   "reshape",    1,      View,        reshape_type,    Known)     // in row-major order
FW_OP(Broadcast, "broadcast",  1,      View,        broadcast_type,  Known)     // keeps the rank; axes of size 1 grow
FW_OP(Permute,   "permute",    1,      View,        permute_type,    Known)     // result axis i is operand axis axes[i]
FW_OP(Slice,     "slice",      1,      View,        slice_type,      Known)     // result[i] is operand[sizes + i * steps], per axis
FW_OP(Windows,   "windows",    1,      View,        windows_type,    Known)     // see Builder::windows

FW_OP(Concat,    "concat",     kMany,  Concat,      concat_type,     Known)     // along axes[0]
FW_OP(Gather,    "gather",     kMany,  Gather,      gather_type,     Known)     // see Builder::gather

FW_OP(Sum,       "sum",        1,      Reduction,   drop_axes,       Numbers)   // 0 over an empty axis
FW_OP(Prod,      "prod",       1,      Reduction,   drop_axes,       Numbers)   // 1
FW_OP(ReduceMax, "reduce_max", 1,      Reduction,   drop_axes,       Ordered)   // the lowest value: -inf, false
FW_OP(ReduceMin, "reduce_min", 1,      Reduction,   drop_axes,       Ordered)   // the highest

FW_OP(Hadamard,  "hadamard",   1,      Rotation,    hadamard_type,   Floats)    // see Builder::hadamard

FW_OP(Matmul,    "matmul",     kMany,  Matmul,      matmul_type,     Numbers)   // [..., m, k] by [..., k, n], with equal batch axes; see fixed_point.h
FW_OP(PackedMatmul, "packed_matmul", kMany, Matmul,  packed_matmul_type, Numbers) // see packed_codes.h
FW_OP(PagedAttention, "paged_attention", kMany, Attention, paged_attention_type, Numbers) // see paged_attention.h
FW_OP(Attention, "attention",  kMany,  Attention,   attention_type,  Numbers)   // see Builder::attention
FW_OP(Convolve,  "convolve",   2,      Convolution, convolve_type,   Numbers)   // see Builder::convolve
FW_OP(Winograd,  "winograd",   3,      Convolution, winograd_type,   Floats)    // see Builder::winograd

FW_OP(Scatter,   "scatter",    kMany,  Irregular,   scatter_type,    Known)     // see Builder for each of these
FW_OP(Repeat,    "repeat",     1,      Irregular,   repeat_type,     Bits)
FW_OP(Argsort,   "argsort",    1,      Irregular,   argsort_type,    Integers)
FW_OP(Scan,      "scan",       1,      Irregular,   scan_type,       Ordered)
FW_OP(AttentionGradient, "attention_gradient", kMany, Irregular, attention_gradient_type, Floats)

FW_OP(Bind,      "bind",       1,      Effect,      bind_type,       Any)       // likewise
FW_OP(Check,     "check",      0,      Effect,      no_type,         Any)
FW_OP(HostCall,  "host_call",  kMany,  Call,        call_type,       Any)
FW_OP(Branch,    "branch",     kMany,  Call,        branch_type,     Any)
FW_OP(Loop,      "loop",       kMany,  Call,        loop_type,       Any)
FW_OP(Result,    "result",     1,      Result,      result_type,     Any)       // tensor `number` of a call; strides
// clang-format on
