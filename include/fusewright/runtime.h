/* Runs a saved program, a .fw file, with neither Python nor PyTorch. See docs/saving.md.
 *
 * A .fw file holds machine code: load only those that you would trust as a shared library.
 *
 * Every function accepts NULL for a handle. One that returns an fw_error then fails. The others do
 * nothing, and return 0, NULL or, for a target or a message, "". */
#ifndef FUSEWRIGHT_RUNTIME_H
#define FUSEWRIGHT_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

/* It grows with each addition. Nothing is ever changed or removed. */
#define FW_API_VERSION 4

#define FW_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fw_program fw_program; /* Immutable: share it between threads. */
typedef struct fw_context fw_context; /* Owns working memory and state: one thread at a time. */
typedef struct fw_error fw_error;     /* NULL is success. Otherwise the caller frees it. */

typedef enum fw_dtype {
  FW_BOOL = 0, /* one byte, 0 or 1 */
  FW_INT8 = 1,
  FW_INT16 = 2,
  FW_INT32 = 3,
  FW_INT64 = 4,
  FW_UINT8 = 5,
  FW_UINT16 = 6,
  FW_UINT32 = 7,
  FW_UINT64 = 8,
  FW_FLOAT16 = 9,
  FW_BFLOAT16 = 10,
  FW_FLOAT32 = 11,
  FW_FLOAT64 = 12,
  FW_FLOAT8_E4M3FN = 13,
  FW_FLOAT8_E5M2 = 14,
  FW_FLOAT8_E8M0FNU = 15
} fw_dtype;

/* Row-major, without gaps, and aligned as its element type. A Python int is an FW_INT64 of rank 0.
 */
typedef struct fw_tensor {
  void* data;
  fw_dtype dtype;
  size_t rank;
  const int64_t* shape;
} fw_tensor;

/* An input or an output. It lasts as long as its program. Later releases may append fields. */
typedef struct fw_port {
  const char* name;
  fw_dtype dtype;
  size_t rank;
  const int64_t* shape;        /* -1 where a size varies */
  const char* const* formulas; /* each size as text: "384", "batch" or "2*n + 1" */
  int is_changed; /* Nonzero for an input that a run writes to. It may overlap no other. */
} fw_port;

/* A size that varies, and its inclusive bounds. Later releases may append fields. */
typedef struct fw_dimension {
  const char* name; /* as in a port's formulas */
  int64_t min;
  int64_t max; /* INT64_MAX if it has none */
} fw_dimension;

/* An entry point. It lasts as long as its program. Later releases may append fields. */
typedef struct fw_entry {
  const char* name;
  size_t input_count;
  const fw_port* const* inputs;
  size_t output_count;
  const fw_port* const* outputs;
  size_t dimension_count;
  const fw_dimension* const* dimensions;
} fw_entry;

/* New tokens for one of a decoder's slots. Any number names a slot, which starts empty. */
typedef struct fw_request {
  int64_t slot;
  const int64_t* tokens;
  size_t token_count;
  size_t rows; /* How many of the last tokens return logits. */
} fw_request;

/* See docs/decoding.md. Start from fw_greedy(). */
typedef struct fw_sampling {
  double repetition_penalty;
  double presence_penalty;
  double frequency_penalty;
  double temperature;
  int64_t top_k;
  double top_p;
  double min_p;
  uint64_t seed;
} fw_sampling;

/* New tokens for a slot, and room for those that follow them. */
typedef struct fw_prediction {
  int64_t slot;
  const int64_t* tokens;
  size_t token_count;
  fw_sampling sampling;
  int64_t* next;     /* It may be the same memory as `tokens`. */
  size_t room;       /* In `next`: 1, and 1 more for each token that may be guessed. */
  size_t next_count; /* The call sets it. */
} fw_prediction;

typedef enum fw_error_kind {
  FW_ERROR_NONE = 0,        /* The kind of NULL. */
  FW_ERROR_INVALID = 1,     /* A file or an argument is wrong. */
  FW_ERROR_UNSUPPORTED = 2, /* The file is sound, but needs another CPU or a newer runtime. */
  FW_ERROR_MEMORY = 3,
  FW_ERROR_INTERNAL = 4 /* fusewright has a bug. */
} fw_error_kind;

typedef enum fw_load_flag {
  /* Leaves the weights unread until a run needs them. Everything else is still checked. */
  FW_LOAD_SKIP_WEIGHT_CHECK = 1
} fw_load_flag;

FW_API const char* fw_version(void);

/* Maps the file, checks it, and picks its best code for this CPU. `flags` is a sum of fw_load_flag.
 */
FW_API fw_error* fw_program_load(const char* path, unsigned flags, fw_program** program);
/* A file's entries share its weights and, within a context, its state. NULL past the last one. */
FW_API size_t fw_program_entry_count(const fw_program* program);
FW_API const fw_entry* fw_program_entry(const fw_program* program, size_t number);
/* These four describe entry 0. */
FW_API size_t fw_program_input_count(const fw_program* program);
FW_API size_t fw_program_output_count(const fw_program* program);
/* NULL past the last one. */
FW_API const fw_port* fw_program_input(const fw_program* program, size_t number);
FW_API const fw_port* fw_program_output(const fw_program* program, size_t number);
/* The target whose code was picked. */
FW_API const char* fw_program_target(const fw_program* program);
/* What was saved under this key, or NULL. */
FW_API const char* fw_program_metadata(const fw_program* program, const char* key);
/* The keys in ascending order, and NULL past the last one. */
FW_API const char* fw_program_metadata_key(const fw_program* program, size_t number);
/* The bytes that were saved under this name, such as a tokenizer, or NULL. They last as long as the
 * program. `size` may be NULL. */
FW_API const void* fw_program_asset(const fw_program* program, const char* name, size_t* size);
/* The names in ascending order, and NULL past the last one. */
FW_API const char* fw_program_asset_name(const fw_program* program, size_t number);
/* Its contexts stay usable. */
FW_API void fw_program_free(fw_program* program);

/* With 0 `threads`, a run takes one for each core that the process may use. */
FW_API fw_error* fw_context_create(const fw_program* program, int threads, fw_context** context);
/* Checks the inputs, runs, and fills in `outputs`. Their data and shapes are the context's, and
 * last until its next run has returned, so they can be that run's inputs. An error leaves the
 * context usable, and no update of its state or of an input is left half done. */
FW_API fw_error* fw_context_run(fw_context* context, const fw_tensor* inputs, size_t input_count,
                                fw_tensor* outputs, size_t output_count);
/* Likewise for any entry. fw_context_run runs entry 0. */
FW_API fw_error* fw_context_run_entry(fw_context* context, size_t entry, const fw_tensor* inputs,
                                      size_t input_count, fw_tensor* outputs, size_t output_count);
/* Puts the state, such as a KV cache, back to what was saved. */
FW_API void fw_context_reset(fw_context* context);
/* Makes the random ops of later runs repeatable. Otherwise each context has a seed of its own. */
FW_API void fw_context_seed(fw_context* context, uint64_t seed);
FW_API void fw_context_free(fw_context* context);

/* For a language model with slots. fw_context_run appends to slot 0. An error leaves every slot as
 * it was. */

/* For a model that translates or transcribes. Runs the encoder, entry 1, on a batch. Each slot is
 * emptied, and attends to one row of that batch until it is freed. */
FW_API fw_error* fw_context_encode(fw_context* context, const int64_t* slots, size_t slot_count,
                                   const fw_tensor* inputs, size_t input_count);
/* Appends each request's tokens to its slot, in one pass. `logits` gets their rows, in order, and
 * lasts as the outputs of a run do. */
FW_API fw_error* fw_context_advance(fw_context* context, const fw_request* requests, size_t count,
                                    fw_tensor* logits);
/* Appends likewise, and samples what follows. A slot then holds all of `next` but the last. */
FW_API fw_error* fw_context_predict(fw_context* context, fw_prediction* predictions, size_t count);
FW_API fw_sampling fw_greedy(void);
FW_API size_t fw_context_length(fw_context* context, int64_t slot);
/* Keeps the slot's first tokens. A length of 0 frees it. */
FW_API fw_error* fw_context_rewind(fw_context* context, int64_t slot, size_t length);
/* The two slots share their memory until they differ. */
FW_API fw_error* fw_context_copy(fw_context* context, int64_t source, int64_t target);

FW_API fw_error_kind fw_error_get_kind(const fw_error* error);
/* It lasts until the error is freed. */
FW_API const char* fw_error_message(const fw_error* error);
FW_API void fw_error_free(fw_error* error);

#ifdef __cplusplus
}
#endif

#endif
