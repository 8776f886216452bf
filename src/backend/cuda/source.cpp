// A thread has no vector registers, so each lane of a value is a variable of its own. Splats and
// shuffles only rename those, and vectors remain just in loads and stores.
#include "backend/cuda/source.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>
#include <vector>

#include "backend/cuda/preamble.h"
#include "base/cuda.h"
#include "base/error.h"
#include "base/format.h"

namespace fw::backend::cuda {
namespace {

using kernel::Id;
using kernel::Instruction;
using kernel::Op;
using Lanes = std::vector<std::string>;  // an expression for each

// Floats without arithmetic are held as their bits.
std::string_view type_name(DType dtype) {
  if (dtype == kernel::kAddress) return "char*";
  if (is_float8(dtype)) return "u8";
  return dtype == DType::F16 || dtype == DType::BF16 ? "u16" : to_string(dtype);
}

std::string literal(DType dtype, int64_t bits) {
  if (dtype == DType::Bool) return (bits & 1) != 0 ? "true" : "false";
  const auto is_plain = [](auto x) { return !std::signbit(x) && (std::isnormal(x) || x == 0); };
  if (dtype == DType::F32) {
    const auto pattern = static_cast<uint32_t>(bits);
    const auto x = std::bit_cast<float>(pattern);
    return is_plain(x) ? fmt::format("{:#}f", x) : fmt::format("as<f32>({:#x}U)", pattern);
  }
  if (dtype == DType::F64) {
    const auto x = std::bit_cast<double>(bits);
    return is_plain(x) ? fmt::format("{:#}", x)
                       : fmt::format("as<f64>({:#x}ULL)", static_cast<uint64_t>(bits));
  }
  if (bits == INT64_MIN) return fmt::format("{}(1ULL << 63)", type_name(dtype));
  return fmt::format("{}({})", type_name(dtype), bits);
}

std::string conversion(const std::string& x, DType from, DType to) {
  if (from == DType::F16) return fmt::format("from_f16({})", x);
  if (to == DType::F16 || to == DType::BF16) return fmt::format("to_{}({})", to, x);
  if (!is_float(from) || is_float(to)) return fmt::format("{}({})", type_name(to), x);
  return fmt::format("{}(to_{}({}))", type_name(to), size_of(to) == 8 ? "i64" : "i32", x);
}

class Printer {
 public:
  explicit Printer(const kernel::Function& function)
      : function_(function), values_(function.instructions.size()) {}

  std::string print() {
    line("struct Arguments {{");
    if (const int64_t count = arguments(Op::TensorMap)) line("  TensorMap maps[{}];", count);
    line("  Header header;");
    if (const int64_t count = arguments(Op::Buffer)) line("  char* buffers[{}];", count);
    if (const int64_t count = arguments(Op::Size)) line("  i64 sizes[{}];", count);
    line("}};");
    // The bound of one block lets a thread take all the registers that it needs.
    line("extern \"C\" __global__ void __launch_bounds__({}, 1)",
         std::ranges::find(function_.instructions, Op::Begin, &Instruction::op)->immediate);
    line("{}(const __grid_constant__ Arguments given) {{", fw::cuda::kEntryName);
    print_block(function_.body);
    return std::move(text_);
  }

 private:
  template <typename... Parts>
  void line(fmt::format_string<Parts...> format, Parts&&... parts) {
    text_.append(2 * depth_, ' ');
    fmt::format_to(std::back_inserter(text_), format, std::forward<Parts>(parts)...);
    text_ += '\n';
  }

  [[nodiscard]] int64_t arguments(Op op) const {
    return std::ranges::count(function_.instructions, op, &Instruction::op);
  }

  [[nodiscard]] const Instruction& operand(const Instruction& user, size_t number) const {
    return function_.instructions[user.operands[number]];
  }

  void print_block(const std::vector<Id>& block) {
    ++depth_;
    for (const Id id : block) print_instruction(id);
    --depth_;
    line("}}");
  }

  static Lanes names(Id id, int lanes, std::string_view format = "v{}_{}") {
    if (lanes == 1) return {fmt::format("v{}", id)};
    Lanes all(lanes);
    for (int i = 0; i < lanes; ++i) all[i] = fmt::format(fmt::runtime(format), id, i);
    return all;
  }

  static Lanes lanes_of_struct(Id id, int lanes) { return names(id, lanes, "v{}.lane[{}]"); }

  void define(Id id, const auto& expression_for_lane) {
    const kernel::Type type = function_.instructions[id].type;
    values_[id] = names(id, type.lanes);
    for (int i = 0; i < type.lanes; ++i)
      line("{} const {} = {};", type_name(type.dtype), values_[id][i], expression_for_lane(i));
  }

  void print_instruction(Id id) {
    const Instruction& instruction = function_.instructions[id];
    const auto [dtype, lanes] = instruction.type;
    const int64_t immediate = instruction.immediate;
    std::vector<Lanes> x;
    x.reserve(instruction.operands.size());
    for (const Id each : instruction.operands) x.push_back(values_[each]);
    Lanes& result = values_[id];

    switch (instruction.op) {
      case Op::Constant: result = {literal(dtype, immediate)}; return;
      case Op::Buffer: result = {fmt::format("given.buffers[{}]", immediate)}; return;
      case Op::Size: result = {fmt::format("given.sizes[{}]", immediate)}; return;
      case Op::Scratch: result = {"shared_memory"}; return;
      case Op::Task: result = {"i64(blockIdx.x)"}; return;
      case Op::Thread: result = {"i64(threadIdx.x)"}; return;
      case Op::TensorMap: result = {fmt::format("(const char*)&given.maps[{}]", immediate)}; return;
      case Op::Splat: result.assign(lanes, x[0][0]); return;
      case Op::Join:
        for (const Lanes& each : x) result.push_back(each[0]);
        return;
      case Op::Ramp:
        for (int i = 0; i < lanes; ++i) result.push_back(literal(dtype, i));
        return;
      case Op::Shuffle:
        for (const size_t i : instruction.picks)
          result.push_back(x[i / x[0].size()][i % x[0].size()]);
        return;
      case Op::Any:
        define(id, [&](int) { return fmt::to_string(fmt::join(x[0], " || ")); });
        return;

      case Op::Convert:
        // A cast to float16 and its store would round twice.
        if (const Instruction& wide = operand(instruction, 0);
            dtype == DType::F16 && wide.op == Op::Convert &&
            operand(wide, 0).type == instruction.type) {
          result = values_[wide.operands[0]];
          return;
        }
        print_lanewise(id, x);
        return;

      case Op::Load: print_load(id, x); return;
      case Op::Store: print_store(instruction, x); return;
      case Op::Begin: line("if (!given.header.begin()) return;"); return;
      case Op::Exit: line("return;"); return;
      case Op::Warp: define(id, [](int) { return "warp_number()"; }); return;
      case Op::Barrier: line("__syncthreads();"); return;
      case Op::CopyStart: line("copy_start({}, {}, i32({}));", x[0][0], x[1][0], x[2][0]); return;
      case Op::CopyCommit: line("copy_commit();"); return;
      case Op::CopyWait: line("copy_wait<{}>();", immediate); return;
      case Op::FragmentLoad:
        line("Vector<u32, 4> v{};", id);
        line("load_{}fragments(v{}.lane, {});", immediate != 0 ? "transposed_" : "", id, x[0][0]);
        result = lanes_of_struct(id, lanes);
        return;
      case Op::FragmentDot:
        line("Vector<f32, 4> v{}{{{}}};", id, fmt::join(x[2], ", "));
        line("mma_{}(v{}.lane, {}, {});", static_cast<DType>(immediate), id, fmt::join(x[0], ", "),
             fmt::join(x[1], ", "));
        result = lanes_of_struct(id, lanes);
        return;

      case Op::Wgmma:
        line("{}(v{}, descriptor({}, {}), descriptor({}, {}), {});",
             wgmma_name(function_, instruction), instruction.operands[0], x[1][0], x[2][0], x[3][0],
             x[4][0], x[5][0]);
        return;
      case Op::WarpBarrier:
      case Op::KeepRegisters:
      case Op::AsyncFence:
      case Op::MbarrierInit:
      case Op::MbarrierArrive:
      case Op::MbarrierExpect:
      case Op::MbarrierWait:
      case Op::TmaPrepare:
      case Op::TmaPrefetch:
      case Op::TmaLoad:
      case Op::TmaStore:
      case Op::TmaWait:
      case Op::WgmmaFence:
      case Op::WgmmaCommit:
      case Op::WgmmaWait: print_call(instruction); return;

      case Op::Variable:
        result = names(id, lanes, "v{}[{}]");
        line("{} v{}{};", type_name(dtype), id, lanes == 1 ? "" : fmt::format("[{}]", lanes));
        return;
      case Op::Set:
        for (size_t i = 0; i < x[0].size(); ++i) line("{} = {};", x[0][i], x[1][i]);
        return;
      case Op::Loop:
        result = names(id, 1);
        line("for (i64 v{0} = 0; v{0} < {1}; ++v{0}) {{", id, x[0][0]);
        print_block(instruction.body);
        return;
      case Op::If:
        line("if ({}) {{", x[0][0]);
        print_block(instruction.body);
        return;
      case Op::Fail: line("return given.header.flag({}, {});", immediate, x[0][0]); return;
      case Op::Flag: line("given.header.flag({}, {});", immediate, x[0][0]); return;

      default: print_lanewise(id, x);
    }
  }

  void print_lanewise(Id id, const std::vector<Lanes>& x) {
    define(id, [&](int i) {
      Lanes own;
      for (const Lanes& each : x) own.push_back(each[each.size() == 1 ? 0 : i]);
      return lanewise(function_.instructions[id], own);
    });
  }

  [[nodiscard]] std::string lanewise(const Instruction& instruction, const Lanes& x) const {
    const DType dtype = instruction.type.dtype;
    const std::string_view type = type_name(dtype);
    const auto call = [&](std::string_view name) {
      return fmt::format("{}{}({})", name, dtype == DType::F32 ? "f" : "", fmt::join(x, ", "));
    };
    const auto infix = [&](std::string_view sign) {
      return fmt::format("{} {} {}", x[0], sign, x[1]);
    };
    // Only unsigned integers may overflow.
    const auto wrapping = [&](std::string_view sign) {
      if (is_float(dtype)) return infix(sign);
      return fmt::format("{0}({1}) {2} {0}({3})", size_of(dtype) == 8 ? "u64" : "u32", x[0], sign,
                         x[1]);
    };
    switch (instruction.op) {
      case Op::Get: return x[0];
      case Op::Neg: return "-" + x[0];
      case Op::Abs: return call("fabs");
      case Op::Sqrt: return call("sqrt");
      case Op::Floor: return call("floor");
      case Op::Ceil: return call("ceil");
      case Op::Trunc: return call("trunc");
      case Op::Round: return call("rint");
      case Op::MulAdd: return call("fma");
      case Op::Library: return call(kernel::kLibraryNames.at(instruction.immediate));
      case Op::Add: return wrapping("+");
      case Op::Sub: return wrapping("-");
      case Op::Mul: return wrapping("*");
      case Op::Shl: return wrapping("<<");
      case Op::Div: return infix("/");
      case Op::Rem: return infix("%");
      case Op::And: return infix("&");
      case Op::Or: return infix("|");
      case Op::Xor: return infix("^");
      case Op::Shr: return infix(">>");
      case Op::Equal: return infix("==");
      case Op::NotEqual: return infix("!=");
      case Op::Less: return infix("<");
      case Op::LessEqual: return infix("<=");
      case Op::Select: return fmt::format("{} ? {} : {}", x[0], x[1], x[2]);
      case Op::Convert: return conversion(x[0], operand(instruction, 0).type.dtype, dtype);
      case Op::Bitcast: return fmt::format("as<{}>({})", type, x[0]);
      case Op::Advance: return fmt::format("{} + {} * {}", x[0], x[1], instruction.immediate);
      case Op::Exchange: return fmt::format("exchange({}, {})", x[0], instruction.immediate);
      default: throw InternalError("a kernel for a GPU has an instruction of a CPU");
    }
  }

  // Of the function that has the instruction's name. A variable is passed as a whole.
  void print_call(const Instruction& call) {
    Lanes arguments;
    for (const Id id : call.operands)
      arguments.push_back(values_[id].size() == 1 ? values_[id][0] : fmt::format("v{}", id));
    line("{}{}({});", name_of(call.op),
         call.picks.empty() ? "" : fmt::format("<{}>", fmt::join(call.picks, ", ")),
         fmt::join(arguments, ", "));
  }

  // The argument that a whole vector's access gets for the mask at `position`, if there is one.
  [[nodiscard]] std::string active(const Instruction& access, size_t position) const {
    if (access.operands.size() <= position) return "";
    return ", " + values_[operand(access, position).operands[1]][0];
  }

  void print_load(Id id, const std::vector<Lanes>& x) {
    const Instruction& load = function_.instructions[id];
    const std::string_view type = type_name(load.type.dtype);
    if (std::ssize(x[0]) < load.type.lanes) {
      line("auto v{} = load<{}, {}, {}>({}{});", id, type, load.type.lanes, load.immediate != 0,
           x[0][0], active(load, 1));
      values_[id] = lanes_of_struct(id, load.type.lanes);
      return;
    }
    define(id, [&](int i) {
      const std::string element = fmt::format("at<{}>({})", type, x[0][i]);
      return x.size() == 1 ? element : fmt::format("{} ? {} : {}(0)", x[1][i], element, type);
    });
  }

  void print_store(const Instruction& store, const std::vector<Lanes>& x) {
    const std::string_view type = type_name(operand(store, 0).type.dtype);
    if (x[1].size() < x[0].size()) {
      line("store<{}, {}, {}>({}, {{{}}}{});", type, x[0].size(), store.immediate != 0, x[1][0],
           fmt::join(x[0], ", "), active(store, 2));
      return;
    }
    for (size_t i = 0; i < x[0].size(); ++i) {
      const std::string guard = x.size() == 2 ? "" : fmt::format("if ({}) ", x[2][i]);
      line("{}at<{}>({}) = {};", guard, type, x[1][i], x[0][i]);
    }
  }

  const kernel::Function& function_;
  std::vector<Lanes> values_;
  std::string text_;
  size_t depth_ = 0;
};

}  // namespace

std::string source_of(const kernel::Function& function) { return Printer(function).print(); }

}  // namespace fw::backend::cuda
