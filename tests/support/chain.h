/* A chain of small layers, and candidates of it in which chosen quantizers are far too coarse. */
#pragma once

#include "tests/support/command.h"

#define TEST_CHAIN "chain.onnxtxt --candidate candidate.onnxtxt --inputs '{seed: 1, samples: 64}'"

typedef enum { TEST_QDQ, TEST_QOPERATOR, TEST_DYNAMIC } TestChainForm;

/* x -> a -> r (Relu) -> b -> c -> d -> s (Add, with r) -> y, where the rest are MatMul and c equals b. The
 * node that writes `t` is called `to_t`. */
typedef struct {
    TestChainForm form;
    const char *coarse;         /* the letters of those tensors */
    const char *coarse_weights; /* likewise, by the layer's output */
    bool integer_ends;
} TestChain;

void test_write_chain(TestChain chain);

/* A model whose input is large and varies little, and its float16 form, which loses that at its first
 * cast. */
#define TEST_OFFSET                                                                                          \
    "offset.onnxtxt --candidate half.onnxtxt --inputs '{seed: 1, samples: 64, range: {x: [999.7, 1000.3]}}'"
void test_write_offset(void);

/* Of an array's objects, those with `value` under `key`, or with NULL all; as "kind:tensor", sorted. Lent. */
const char *test_culprits(const json_t *array, const char *key, const char *value);
