/* Entries, dimensions, metadata and assets, on a file of tests/python/support/ledger.py. */
#include <fusewright/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(claim) \
  if (!(claim)) fprintf(stderr, "line %d: expected %s\n", __LINE__, #claim), exit(1)

static void test_description(const fw_program* program) {
  const fw_entry* entry = fw_program_entry(program, 1);
  EXPECT(fw_program_entry_count(program) == 2 && !fw_program_entry(program, 2));
  EXPECT(!strcmp(entry->name, "balance") && entry->input_count == 1 && entry->output_count == 1);
  EXPECT(!strcmp(entry->inputs[0]->formulas[0], "rows") && entry->outputs[0]->shape[1] == 32);
  EXPECT(entry->dimension_count == 1 && !strcmp(entry->dimensions[0]->name, "rows"));
  EXPECT(entry->dimensions[0]->min == 1 && entry->dimensions[0]->max == 50);

  EXPECT(!strcmp(fw_program_metadata_key(program, 1), "b") && !fw_program_metadata_key(program, 2));
  EXPECT(!strcmp(fw_program_asset_name(program, 1), "words") && !fw_program_asset_name(program, 2));
  size_t size = 0;
  const void* words = fw_program_asset(program, "words", &size);
  EXPECT(size == 8 && !memcmp(words, "one\0two\xff", size));
  EXPECT(!fw_program_asset(program, "other", &size) && size == 0);
  EXPECT(!fw_program_entry(NULL, 0) && !fw_program_asset(NULL, "words", NULL));
}

static void test_shared_state(fw_context* context) {
  float x[32] = {1};
  const fw_tensor input = {x, FW_FLOAT32, 2, (int64_t[]){1, 32}};
  fw_tensor output;
  EXPECT(!fw_context_run(context, &input, 1, &output, 1));
  const float added = ((float*)output.data)[1];
  EXPECT(!fw_context_run_entry(context, 1, &input, 1, &output, 1));
  EXPECT(added != 0 && ((float*)output.data)[1] == 2 * added);

  fw_error* error = fw_context_run_entry(context, 2, &input, 1, &output, 1);
  EXPECT(strstr(fw_error_message(error), "there is no entry 2"));
  fw_error_free(error);
  error = fw_context_encode(context, (int64_t[]){0}, 1, &input, 1);
  EXPECT(fw_error_get_kind(error) == FW_ERROR_UNSUPPORTED);
  fw_error_free(error);
}

int main(int count, char** arguments) {
  fw_program* program;
  fw_context* context;
  EXPECT(count == 2 && !fw_program_load(arguments[1], 0, &program));
  EXPECT(!fw_context_create(program, 1, &context));
  test_description(program);
  test_shared_state(context);
  fw_context_free(context);
  fw_program_free(program);
}
