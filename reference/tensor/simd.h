/* QC_VECTORIZED compiles a hot loop once per instruction set, and picks one when the program loads. */
#pragma once

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define QC_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default"), optimize("O3")))
#else
#define QC_VECTORIZED
#endif

/* Below this many elements, waking other threads costs more than it saves. */
#define QC_PARALLEL_ELEMENTS 32768

enum { QC_CHUNK = 512 }; /* elements that a loop holds on its stack at once */

typedef enum { QC_PORTABLE, QC_AVX2, QC_AVX512 } QcVectors;

/* The widest vectors for kernels written with intrinsics. ONEDNN_MAX_CPU_ISA limits them as it does
 * oneDNN. */
QcVectors qc_cpu_vectors(void);
