// The C API over saved::Model and saved::Session. No exception leaves this file.
#include "fusewright/runtime.h"

#include <algorithm>
#include <charconv>
#include <deque>
#include <memory>
#include <new>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "runtime/cores.h"
#include "runtime/workspace.h"
#include "saved/buffer_pool.h"
#include "saved/prediction.h"
#include "saved/session.h"

namespace {

using fw::DType;
using fw::InvalidInput;

static_assert(FW_BOOL == static_cast<int>(DType::Bool) &&
              FW_INT64 == static_cast<int>(DType::I64) &&
              FW_FLOAT32 == static_cast<int>(DType::F32) &&
              FW_FLOAT8_E8M0FNU == static_cast<int>(DType::E8M0));

// Ports as C sees them. They point into the model's.
class Ports {
 public:
  Ports(const std::vector<fw::file::Port>& ports, const auto& is_changed) {
    for (const auto& [name, dtype, formulas] : ports) {
      std::vector<int64_t>& shape = shapes_.emplace_back();
      std::vector<const char*>& texts = texts_.emplace_back();
      for (const std::string& formula : formulas) {
        const char* end = formula.data() + formula.size();
        if (std::from_chars(formula.data(), end, shape.emplace_back(-1)).ptr != end)
          shape.back() = -1;
        texts.push_back(formula.c_str());
      }
      ports_.push_back({name.c_str(), static_cast<fw_dtype>(dtype), shape.size(), shape.data(),
                        texts.data(), is_changed(ports_.size())});
      pointers_.push_back(&ports_.back());
    }
  }

  [[nodiscard]] size_t size() const { return ports_.size(); }
  [[nodiscard]] const fw_port* const* data() const { return pointers_.data(); }
  [[nodiscard]] const fw_port* at(size_t i) const { return i < size() ? &ports_[i] : nullptr; }

 private:
  std::deque<std::vector<int64_t>> shapes_;
  std::deque<std::vector<const char*>> texts_;
  std::deque<fw_port> ports_;
  std::vector<const fw_port*> pointers_;
};

// An entry as C sees it.
struct Entry {
  Entry(const fw::saved::Model& model, size_t number)
      : inputs(model.entry(number).inputs, [&](size_t i) { return model.changes(number, i); }),
        outputs(model.entry(number).outputs, [](size_t /*number*/) { return false; }) {
    const fw::file::Entry& entry = model.entry(number);
    for (const auto& [size, name, low, high] : entry.programs.front().dimensions)
      pointers.push_back(&dimensions.emplace_back(fw_dimension{name.c_str(), low, high}));
    view = {entry.name.c_str(), inputs.size(),   inputs.data(),  outputs.size(),
            outputs.data(),     pointers.size(), pointers.data()};
  }

  Ports inputs;
  Ports outputs;
  std::deque<fw_dimension> dimensions;
  std::vector<const fw_dimension*> pointers;
  fw_entry view{};
};

}  // namespace

struct fw_error {
  fw_error_kind kind;
  std::string message;
};

struct fw_program {
  std::shared_ptr<const fw::saved::Model> model;
  std::deque<Entry> entries;
};

struct fw_context {
  fw::saved::Session session;
  int threads;
  std::mt19937_64 seeds;
  fw::runtime::Workspace workspace;
  fw::saved::BufferPool pool;
  std::vector<fw::saved::Argument> arguments;
  fw::runtime::Values last_results;
  fw::runtime::Values next_results;
};

namespace {

// For when there is no memory even for an error.
fw_error* no_memory() {
  static fw_error error{FW_ERROR_MEMORY, "out of memory"};
  return &error;
}

fw_error* guarded(const auto& work) noexcept {
  try {
    try {
      work();
      return nullptr;
    } catch (const fw::OutOfMemory& error) {
      return new fw_error{FW_ERROR_MEMORY, error.what()};
    } catch (const fw::OverlappingInputs& error) {
      return new fw_error{FW_ERROR_INVALID, error.what()};
    } catch (const fw::Unsupported& error) {
      return new fw_error{FW_ERROR_UNSUPPORTED, error.what()};
    } catch (const InvalidInput& error) {
      return new fw_error{FW_ERROR_INVALID, error.what()};
    } catch (const fw::SystemError& error) {
      return new fw_error{FW_ERROR_INVALID, error.what()};
    } catch (const std::bad_alloc&) {
      return no_memory();
    } catch (const std::exception& error) {
      return new fw_error{FW_ERROR_INTERNAL, error.what()};
    }
  } catch (const std::bad_alloc&) {
    return no_memory();
  }
}

void require(const auto* pointer, const char* name) {
  if (pointer == nullptr) throw InvalidInput(std::string(name) + " is NULL");
}

fw::saved::Argument argument_of(const fw_tensor& tensor, size_t number) {
  const auto fail = [&](const char* complaint) {
    throw InvalidInput("input " + std::to_string(number) + complaint);
  };
  // C may hold any int in an enum, and C++ may not.
  int dtype = 0;
  static_assert(sizeof dtype == sizeof tensor.dtype);
  std::copy_n(reinterpret_cast<const char*>(&tensor.dtype), sizeof dtype,
              reinterpret_cast<char*>(&dtype));
  if (dtype < 0 || dtype > FW_FLOAT8_E8M0FNU) fail(" has an unknown dtype");
  if (tensor.rank != 0 && tensor.shape == nullptr) fail(" has no shape");
  return {tensor.data, static_cast<DType>(dtype), {tensor.shape, tensor.rank}};
}

void take_arguments(fw_context& context, const fw_tensor* inputs, size_t count) {
  if (count != 0) require(inputs, "inputs");
  context.arguments.clear();
  for (size_t i = 0; i < count; ++i) context.arguments.push_back(argument_of(inputs[i], i));
}

const char* key_at(const auto& map, size_t number) {
  if (number >= map.size()) return nullptr;
  return std::next(map.begin(), static_cast<ptrdiff_t>(number))->first.c_str();
}

std::span<const int64_t> tokens_of(const auto& given) {
  if (given.token_count != 0) require(given.tokens, "tokens");
  return {given.tokens, given.token_count};
}

fw::runtime::Resources resources_of(fw_context& context) {
  return {context.pool, context.workspace, context.threads};
}

// The last results are freed only now, since they may have been this run's inputs.
void hand_out_results(fw_context& context, fw_tensor* outputs) {
  std::swap(context.last_results, context.next_results);
  context.next_results.tensors.clear();
  for (const auto& [memory, layout] : context.last_results.tensors) {
    *outputs++ = {memory.data, static_cast<fw_dtype>(layout.dtype), layout.shape.size(),
                  layout.shape.data()};
  }
}

// Between the C struct and the C++ one.
template <typename To>
To sampling_from(const auto& s) {
  return {s.repetition_penalty,
          s.presence_penalty,
          s.frequency_penalty,
          s.temperature,
          s.top_k,
          s.top_p,
          s.min_p,
          s.seed};
}

}  // namespace

const char* fw_version(void) { return FW_VERSION; }

fw_error* fw_program_load(const char* path, unsigned flags, fw_program** program) {
  return guarded([&] {
    require(program, "program");
    *program = nullptr;
    require(path, "path");
    const bool skips = (flags & FW_LOAD_SKIP_WEIGHT_CHECK) != 0;
    if ((flags & ~FW_LOAD_SKIP_WEIGHT_CHECK) != 0) throw InvalidInput("flags has an unknown bit");
    auto loaded = std::make_unique<fw_program>();
    loaded->model = std::make_shared<fw::saved::Model>(path, !skips);
    for (size_t i = 0; i < loaded->model->contents().entries.size(); ++i)
      loaded->entries.emplace_back(*loaded->model, i);
    *program = loaded.release();
  });
}

size_t fw_program_entry_count(const fw_program* program) {
  return program != nullptr ? program->entries.size() : 0;
}

const fw_entry* fw_program_entry(const fw_program* program, size_t number) {
  return number < fw_program_entry_count(program) ? &program->entries[number].view : nullptr;
}

size_t fw_program_input_count(const fw_program* program) {
  return program != nullptr ? program->entries.front().inputs.size() : 0;
}

size_t fw_program_output_count(const fw_program* program) {
  return program != nullptr ? program->entries.front().outputs.size() : 0;
}

const fw_port* fw_program_input(const fw_program* program, size_t number) {
  return program != nullptr ? program->entries.front().inputs.at(number) : nullptr;
}

const fw_port* fw_program_output(const fw_program* program, size_t number) {
  return program != nullptr ? program->entries.front().outputs.at(number) : nullptr;
}

const char* fw_program_target(const fw_program* program) {
  return program != nullptr ? program->model->executable(0).program().target.c_str() : "";
}

const char* fw_program_metadata(const fw_program* program, const char* key) {
  if (program == nullptr || key == nullptr) return nullptr;
  const auto& metadata = program->model->contents().metadata;
  const auto entry = metadata.find(key);
  return entry != metadata.end() ? entry->second.c_str() : nullptr;
}

const char* fw_program_metadata_key(const fw_program* program, size_t number) {
  return program != nullptr ? key_at(program->model->contents().metadata, number) : nullptr;
}

const void* fw_program_asset(const fw_program* program, const char* name, size_t* size) {
  if (size != nullptr) *size = 0;
  if (program == nullptr || name == nullptr) return nullptr;
  const auto& assets = program->model->contents().assets;
  const auto asset = assets.find(name);
  if (asset == assets.end()) return nullptr;
  if (size != nullptr) *size = asset->second.bytes;
  return program->model->data(asset->second).data();
}

const char* fw_program_asset_name(const fw_program* program, size_t number) {
  return program != nullptr ? key_at(program->model->contents().assets, number) : nullptr;
}

void fw_program_free(fw_program* program) { delete program; }

fw_error* fw_context_create(const fw_program* program, int threads, fw_context** context) {
  return guarded([&] {
    require(context, "context");
    *context = nullptr;
    require(program, "program");
    if (threads < 0 || threads > fw::runtime::kMostThreads) {
      throw InvalidInput("threads is " + std::to_string(threads) + ", expected 0 to " +
                         std::to_string(fw::runtime::kMostThreads));
    }
    std::random_device random;
    *context = new fw_context{fw::saved::Session(program->model),
                              threads != 0 ? threads : fw::runtime::usable_cores(),
                              std::mt19937_64((uint64_t{random()} << 32) | random())};
  });
}

fw_error* fw_context_run(fw_context* context, const fw_tensor* inputs, size_t input_count,
                         fw_tensor* outputs, size_t output_count) {
  return fw_context_run_entry(context, 0, inputs, input_count, outputs, output_count);
}

fw_error* fw_context_run_entry(fw_context* context, size_t entry, const fw_tensor* inputs,
                               size_t input_count, fw_tensor* outputs, size_t output_count) {
  return guarded([&] {
    require(context, "context");
    take_arguments(*context, inputs, input_count);
    if (output_count != 0) require(outputs, "outputs");
    const size_t expected = context->session.model().entry(entry).outputs.size();
    if (output_count != expected) {
      throw InvalidInput("got room for " + std::to_string(output_count) + " outputs, expected " +
                         std::to_string(expected));
    }
    const auto seed = static_cast<int64_t>(context->seeds() >> 2);  // ops add to it
    context->session.run(entry, context->arguments, seed, resources_of(*context),
                         context->next_results);
    hand_out_results(*context, outputs);
  });
}

void fw_context_reset(fw_context* context) {
  if (context != nullptr) context->session.reset();
}

void fw_context_seed(fw_context* context, uint64_t seed) {
  if (context != nullptr) context->seeds.seed(seed);
}

void fw_context_free(fw_context* context) { delete context; }

fw_error* fw_context_encode(fw_context* context, const int64_t* slots, size_t slot_count,
                            const fw_tensor* inputs, size_t input_count) {
  return guarded([&] {
    require(context, "context");
    require(slots, "slots");
    take_arguments(*context, inputs, input_count);
    context->session.encode({slots, slot_count}, context->arguments, resources_of(*context));
  });
}

fw_error* fw_context_advance(fw_context* context, const fw_request* requests, size_t count,
                             fw_tensor* logits) {
  return guarded([&] {
    require(context, "context");
    require(requests, "requests");
    require(logits, "logits");
    std::vector<fw::saved::Request> all;
    for (const fw_request& request : std::span(requests, count))
      all.push_back({request.slot, tokens_of(request), static_cast<int64_t>(request.rows)});
    context->session.advance(all, resources_of(*context), context->next_results);
    hand_out_results(*context, logits);
  });
}

fw_error* fw_context_predict(fw_context* context, fw_prediction* predictions, size_t count) {
  return guarded([&] {
    require(context, "context");
    require(predictions, "predictions");
    std::vector<fw::saved::Prompt> prompts;
    for (const fw_prediction& each : std::span(predictions, count)) {
      require(each.next, "next");
      if (each.room == 0) throw InvalidInput("room is 0, expected 1 or more");
      prompts.push_back({each.slot, tokens_of(each),
                         sampling_from<fw::saved::Sampling>(each.sampling),
                         static_cast<int64_t>(each.room - 1)});
    }
    const auto next = fw::saved::predict(context->session, prompts, resources_of(*context));
    for (size_t i = 0; i < count; ++i) {
      std::ranges::copy(next[i], predictions[i].next);
      predictions[i].next_count = next[i].size();
    }
  });
}

fw_sampling fw_greedy(void) { return sampling_from<fw_sampling>(fw::saved::Sampling()); }

size_t fw_context_length(fw_context* context, int64_t slot) {
  if (context == nullptr || !context->session.model().decoder()) return 0;
  return context->session.slots().tokens(slot).size();
}

fw_error* fw_context_rewind(fw_context* context, int64_t slot, size_t length) {
  return guarded([&] {
    require(context, "context");
    context->session.slots().rewind(slot, static_cast<int64_t>(length));
  });
}

fw_error* fw_context_copy(fw_context* context, int64_t source, int64_t target) {
  return guarded([&] {
    require(context, "context");
    context->session.slots().copy(source, target);
  });
}

fw_error_kind fw_error_get_kind(const fw_error* error) {
  return error != nullptr ? error->kind : FW_ERROR_NONE;
}

const char* fw_error_message(const fw_error* error) {
  return error != nullptr ? error->message.c_str() : "";
}

void fw_error_free(fw_error* error) {
  if (error != no_memory()) delete error;
}
