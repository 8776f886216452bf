/* Takes an encoder-decoder's file, its start token and a source's tokens. Prints 8 greedy tokens.
 */
#include <fusewright/runtime.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST = 16, FIRST_TOKEN = 3 };

static void succeeds(fw_error* error) {
  if (error != NULL) fprintf(stderr, "%s\n", fw_error_message(error)), exit(1);
}

int main(int count, char** arguments) {
  const int64_t slot = 5, shape[] = {1, count - FIRST_TOKEN};
  if (shape[1] < 1 || shape[1] > LONGEST) return 2;
  int64_t ids[LONGEST], mask[LONGEST], token = atoi(arguments[2]);
  for (int i = 0; i < shape[1]; ++i) ids[i] = atoi(arguments[FIRST_TOKEN + i]), mask[i] = 1;
  const fw_tensor inputs[] = {{ids, FW_INT64, 2, shape}, {mask, FW_INT64, 2, shape}};

  fw_program* program;
  fw_context* context;
  succeeds(fw_program_load(arguments[1], 0, &program));
  succeeds(fw_context_create(program, 1, &context));
  succeeds(fw_context_encode(context, &slot, 1, inputs, 2));
  for (int i = 0; i < 8; ++i) {
    fw_prediction next = {slot, &token, 1, fw_greedy(), &token, 1, 0};
    succeeds(fw_context_predict(context, &next, 1));
    printf("%" PRId64 "\n", token);
  }
  fw_context_free(context);
  fw_program_free(program);
}
