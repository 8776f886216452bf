/* The C API, on a file of tests/python/sampler.py. Link it statically, with --wrap=mmap. */
#include <fusewright/runtime.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#define EXPECT(claim) \
  if (!(claim)) fprintf(stderr, "line %d: expected %s\n", __LINE__, #claim), exit(1)

enum { SIGNED, SMALL, ODD, TOTAL, CALLS, ROWS, NOISE, OUTPUTS };
enum { MOST_ROWS = 4096, THREADS = 4 };

static atomic_long allocations;

void* __libc_malloc(size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);
void* __real_mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset);

void* malloc(size_t bytes) {
  ++allocations;
  return __libc_malloc(bytes);
}

void* aligned_alloc(size_t alignment, size_t bytes) {
  ++allocations;
  return __libc_memalign(alignment, bytes);
}

void* __wrap_mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset) {
  ++allocations;
  return __real_mmap(address, bytes, protection, flags, file, offset);
}

static fw_program* program;
static int64_t ids[MOST_ROWS];

static void succeeds(fw_error* error) {
  if (error != NULL) fprintf(stderr, "%s\n", fw_error_message(error)), exit(1);
}

static void fails(fw_error* error, fw_error_kind kind, const char* words) {
  EXPECT(error != NULL);
  if (fw_error_get_kind(error) != kind || !strstr(fw_error_message(error), words)) succeeds(error);
  fw_error_free(error);
}

static fw_error* run_on(fw_context* context, fw_tensor first, fw_tensor* outputs) {
  int64_t shift = 2;
  const fw_tensor inputs[] = {first, {&shift, FW_INT64, 0, NULL}};
  return fw_context_run(context, inputs, 2, outputs, OUTPUTS);
}

static fw_error* run(fw_context* context, int64_t rows, fw_tensor* outputs) {
  return run_on(context, (fw_tensor){ids, FW_INT64, 1, &rows}, outputs);
}

static fw_context* new_context(int threads) {
  fw_context* context = NULL;
  succeeds(fw_context_create(program, threads, &context));
  return context;
}

static int64_t integer(fw_tensor tensor) { return *(const int64_t*)tensor.data; }

static void test_ports(void) {
  const fw_port* first = fw_program_input(program, 0);
  EXPECT(fw_program_input_count(program) == 2 && fw_program_output_count(program) == OUTPUTS);
  EXPECT(!strcmp(first->name, "ids") && first->dtype == FW_INT64 && first->rank == 1);
  EXPECT(!first->is_changed && first->shape[0] == -1 && !strcmp(first->formulas[0], "rows"));
  EXPECT(fw_program_output(program, SIGNED)->shape[1] == 16);
  EXPECT(!strcmp(fw_program_output(program, CALLS)->name, "state.1"));
  EXPECT(!fw_program_input(program, 2) && !fw_program_output(program, OUTPUTS));
  EXPECT(strstr(fw_program_metadata(program, "about"), "sampler"));
  EXPECT(!fw_program_metadata(program, "other"));
}

static void test_errors(const char* not_a_program) {
  fw_program* none = program;
  fails(fw_program_load("no such.fw", 0, &none), FW_ERROR_INVALID, "no such.fw: No such file");
  EXPECT(none == NULL);
  fails(fw_program_load(not_a_program, 0, &none), FW_ERROR_INVALID, "not a fusewright file");
  fails(fw_program_load(NULL, 0, &none), FW_ERROR_INVALID, "path is NULL");
  fw_context* context = NULL;
  fails(fw_context_create(program, -1, &context), FW_ERROR_INVALID, "threads is -1");

  context = new_context(0);
  fw_tensor outputs[OUTPUTS];
  int64_t one = 1;
  int64_t ten = 10;
  const struct {
    fw_tensor input;
    const char* words;
  } cases[] = {
      {{&ten, FW_INT64, 1, &one}, "index 10 is out of range"},
      {{ids, FW_INT32, 1, &one}, "ids is i32[1], expected i64"},
      {{ids, (fw_dtype)99, 1, &one}, "unknown dtype"},
      {{ids, FW_INT64, 1, NULL}, "no shape"},
      {{NULL, FW_INT64, 1, &one}, "ids has elements but no memory"},
      {{(char*)ids + 1, FW_INT64, 1, &one}, "ids is not aligned"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i)
    fails(run_on(context, cases[i].input, outputs), FW_ERROR_INVALID, cases[i].words);
  fails(run(context, MOST_ROWS + 1, outputs), FW_ERROR_INVALID, "(rows) is 4097, expected at most");
  fails(run(context, -1, outputs), FW_ERROR_INVALID, "negative");
  fails(fw_context_run(context, NULL, 0, outputs, OUTPUTS), FW_ERROR_INVALID, "expected 2: ids");
  fails(fw_context_run(context, NULL, 0, outputs, 1), FW_ERROR_INVALID, "room for 1 outputs");
  succeeds(run(context, 0, outputs));
  EXPECT(outputs[ODD].shape[0] == 0);
  fw_context_free(context);
}

static void test_null_handles(void) {
  EXPECT(fw_program_input_count(NULL) == 0 && fw_program_output_count(NULL) == 0);
  EXPECT(!fw_program_input(NULL, 0) && !fw_program_output(NULL, 0));
  EXPECT(!fw_program_metadata(NULL, "about") && !fw_program_metadata(program, NULL));
  EXPECT(!strcmp(fw_program_target(NULL), "") && !strcmp(fw_error_message(NULL), ""));
  EXPECT(fw_error_get_kind(NULL) == FW_ERROR_NONE);
  fw_context* context = NULL;
  fails(fw_context_create(NULL, 0, &context), FW_ERROR_INVALID, "program is NULL");
  fails(fw_context_run(NULL, NULL, 0, NULL, 0), FW_ERROR_INVALID, "context is NULL");
  fw_context_reset(NULL);
  fw_context_seed(NULL, 1);
  fw_context_free(NULL);
  fw_program_free(NULL);
  fw_error_free(NULL);
}

static void test_state_and_seeds(void) {
  fw_context* context = new_context(1);
  fw_tensor outputs[OUTPUTS];
  float noise[4];
  fw_context_seed(context, 7);
  succeeds(run(context, 6, outputs));
  memcpy(noise, outputs[NOISE].data, sizeof noise);
  succeeds(run_on(context, outputs[ODD], outputs));
  EXPECT(integer(outputs[CALLS]) == 102 && integer(outputs[ROWS]) == 3);
  EXPECT(((const int64_t*)outputs[ODD].data)[2] == 5);
  EXPECT(memcmp(noise, outputs[NOISE].data, sizeof noise) != 0);

  fw_context_reset(context);
  fw_context_seed(context, 7);
  succeeds(run(context, 0, outputs));
  EXPECT(integer(outputs[CALLS]) == 101 && *(const float*)outputs[TOTAL].data == 0);
  EXPECT(memcmp(noise, outputs[NOISE].data, sizeof noise) == 0);
  fw_context_free(context);
}

static void test_a_warm_run_allocates_nothing(void) {
  fw_context* context = new_context(2);
  fw_tensor outputs[OUTPUTS];
  const long cold = allocations;
  for (int i = 0; i < 4; ++i) succeeds(run(context, MOST_ROWS, outputs));
  const long warm = allocations;
  for (int i = 0; i < 16; ++i) succeeds(run(context, MOST_ROWS >> (i % 8), outputs));
  EXPECT(cold < warm && allocations == warm);
  fw_context_free(context);
}

static void* add_up(void* total) {
  fw_context* context = new_context(2);
  fw_tensor outputs[OUTPUTS];
  for (int rows = 0; rows < 900; rows += 50) succeeds(run(context, rows, outputs));
  memcpy(total, outputs[TOTAL].data, 16 * sizeof(float));
  fw_context_free(context);
  return NULL;
}

static void test_threads_share_a_program(void) {
  float alone[16];
  float totals[THREADS][16];
  pthread_t threads[THREADS];
  add_up(alone);
  for (int i = 0; i < THREADS; ++i) EXPECT(!pthread_create(&threads[i], NULL, add_up, totals[i]));
  for (int i = 0; i < THREADS; ++i) {
    EXPECT(!pthread_join(threads[i], NULL) && !memcmp(totals[i], alone, sizeof alone));
  }
}

static void test_a_context_outlives_its_program(void) {
  fw_context* context = new_context(1);
  fw_tensor outputs[OUTPUTS];
  fw_program_free(program);
  succeeds(run(context, 5, outputs));
  EXPECT(integer(outputs[ROWS]) == 5);
  fw_context_free(context);
}

int main(int argc, char** argv) {
  EXPECT(argc == 2);
  for (int i = 0; i < MOST_ROWS; ++i) ids[i] = i % 10;
  succeeds(fw_program_load(argv[1], 0, &program));
  printf("%s %s\n", fw_version(), fw_program_target(program));
  test_ports();
  test_errors(argv[0]);
  test_null_handles();
  test_state_and_seeds();
  test_a_warm_run_allocates_nothing();
  test_threads_share_a_program();
  test_a_context_outlives_its_program();
  return 0;
}
