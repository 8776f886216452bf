/* The C API's slots, on a language model of 99 words. */
#include <fusewright/runtime.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(claim) \
  if (!(claim)) fprintf(stderr, "line %d: expected %s\n", __LINE__, #claim), exit(1)

enum { WORDS = 99 };

static int fails_with(fw_error* error, const char* words) {
  const int matches = strstr(fw_error_message(error), words) != NULL;
  fw_error_free(error);
  return matches;
}

static int are_close(const float* a, const float* b) {
  for (int i = 0; i < WORDS; ++i) {
    if (!(fabsf(a[i] - b[i]) < 1e-5F)) return 0;
  }
  return 1;
}

int main(int argc, char** argv) {
  fw_program* program = NULL;
  fw_context* context = NULL;
  EXPECT(argc == 2 && !fw_program_load(argv[1], 0, &program));
  EXPECT(fw_program_input_count(program) == 1 && !fw_context_create(program, 2, &context));

  int64_t text[] = {5, 9, 5, 9, 5};
  fw_tensor logits;
  float alone[WORDS];
  EXPECT(
      !fw_context_run(context, &(fw_tensor){text, FW_INT64, 2, (int64_t[]){1, 5}}, 1, &logits, 1));
  for (int i = 0; i < WORDS; ++i) alone[i] = ((const float*)logits.data)[i];

  EXPECT(!fw_context_copy(context, 0, 1) && !fw_context_rewind(context, 1, 3));
  const fw_request requests[] = {{1, text + 3, 2, 2}, {2, text, 5, 1}};
  EXPECT(!fw_context_advance(context, requests, 2, &logits) && logits.shape[0] == 3);
  const float(*rows)[WORDS] = logits.data;
  EXPECT(!are_close(rows[0], alone) && are_close(rows[1], alone) && are_close(rows[2], alone));

  /* A penalty far below 0 repeats the commonest token, which is also the guess. */
  int64_t next[3] = {7, 7, 7};
  fw_prediction step = {3, next, 3, fw_greedy(), next, 3, 0};
  step.sampling.frequency_penalty = -100;
  EXPECT(!fw_context_predict(context, &step, 1) && step.next_count == 3 && next[2] == 7);
  EXPECT(fw_context_length(context, 3) == 5);

  step.sampling.top_p = 2;
  EXPECT(fails_with(fw_context_predict(context, &step, 1), "top_p"));
  EXPECT(fails_with(fw_context_rewind(context, 3, 6), "it has 5"));
  EXPECT(fails_with(
      fw_context_advance(context, (fw_request[]){requests[0], requests[0]}, 2, &logits), "twice"));
  EXPECT(fails_with(fw_context_advance(context, &(fw_request){1, NULL, 1, 1}, 1, &logits), "NULL"));
  EXPECT(fails_with(fw_context_copy(NULL, 0, 1), "NULL") && fw_context_length(NULL, 0) == 0);

  fw_context_reset(context);
  EXPECT(fw_context_length(context, 3) == 0);
  fw_context_free(context);
  fw_program_free(program);
  return 0;
}
