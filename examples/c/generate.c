/* Continues a text with GPT-2, always taking the likeliest token.
 *
 *   fusewright export openai-community/gpt2 -o gpt2.fw
 *   generate gpt2.fw gpt2.tokenizer.json "A compiler is a program that" 40 */
#include <fusewright/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tokenizer.h"

static _Noreturn void fail(const char* message) {
  fprintf(stderr, "generate: %s\n", message);
  exit(EXIT_FAILURE);
}

static void check(const fw_error* error) {
  if (error) fail(fw_error_message(error));
}

/* The model checks up to this many tokens at once, where the text seems to repeat itself. */
enum { MOST_GUESSES = 3 };

int main(int argc, char** argv) {
  if (argc != 5) fail("usage: generate MODEL.fw TOKENIZER.json PROMPT COUNT");
  const char* prompt = argv[3];
  const int new_tokens = atoi(argv[4]);
  if (!*prompt || new_tokens < 1) fail("expected a prompt, and a count of at least 1");

  fw_program* program;
  fw_context* context;
  check(fw_program_load(argv[1], 0, &program));
  const char* task = fw_program_metadata(program, "task");
  if (!task || strcmp(task, "text-generation") != 0) fail("the model does not generate text");
  const char* ends = fw_program_metadata(program, "eos_token_ids");
  const int64_t end = ends ? atoll(ends) : -1;
  check(fw_context_create(program, 0, &context));

  tokenizer* words = tokenizer_load(argv[2]);
  if (!words) fail("cannot read the tokenizer's vocabulary");
  int64_t* ids = malloc(strlen(prompt) * sizeof *ids);
  if (!ids) fail("out of memory");

  /* The context holds the KV cache, so each call passes only the tokens that are new. */
  int64_t next[1 + MOST_GUESSES];
  fw_prediction step = {.tokens = ids,
                        .token_count = tokenizer_encode(words, prompt, ids),
                        .sampling = fw_greedy(),
                        .next = next};
  fputs(prompt, stdout);
  for (size_t left = (size_t)new_tokens; left > 0; left -= step.next_count) {
    step.room = left > MOST_GUESSES ? 1 + MOST_GUESSES : left;
    check(fw_context_predict(context, &step, 1));
    for (size_t i = 0; i < step.next_count && next[i] != end; ++i)
      tokenizer_print(words, next[i], stdout);
    fflush(stdout);
    step.tokens = &next[step.next_count - 1];
    step.token_count = 1;
    if (*step.tokens == end) break;
  }
  putchar('\n');

  free(ids);
  tokenizer_free(words);
  fw_context_free(context);
  fw_program_free(program);
  return EXIT_SUCCESS;
}
