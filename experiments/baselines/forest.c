/* The mid-point forest in vectorised, threaded C. ROWS, COLUMNS and DEPTH are set at compile time.
 * Each node's column is a hash of its tree's seed and its index, and columns are 32-bit fractions,
 * so a cut is a shift and a row's descent stays in registers. */
#include <stddef.h>
#include <stdint.h>

#define BLOCK 1024
#define STRIDE (ROWS + 16) /* padded, so that columns don't share cache sets */
#define LEAVES (1 << DEPTH)

static inline void find_leaves(const uint32_t *restrict columns, uint32_t seed,
                               uint32_t *restrict leaves) {
  for (int row = 0; row < BLOCK; row++) {
    uint32_t rest[COLUMNS], node = 1;
#pragma GCC unroll 64
    for (int j = 0; j < COLUMNS; j++) rest[j] = columns[j * STRIDE + row];
#pragma GCC unroll 64
    for (int level = 0; level < DEPTH; level++) {
      uint32_t hash = (node ^ seed) * 0x9E3779B1u;
      hash = (hash ^ hash >> 15) * 0x85EBCA77u;
      uint32_t drawn = hash / (UINT32_MAX / COLUMNS + 1), value = 0;
#pragma GCC unroll 64
      for (uint32_t j = 0; j < COLUMNS; j++) {
        uint32_t chosen = rest[j] & -(uint32_t)(j == drawn);
        value |= chosen;
        rest[j] += chosen;
      }
      node = node << 1 | value >> 31;
    }
    leaves[row] = node - LEAVES;
  }
}

/* Counts ROWS rows, a multiple of BLOCK, then sums over trees the count of each row's cell. */
void fit_and_score(const uint32_t *restrict columns, const uint32_t *restrict seeds, int n_trees,
                   int32_t *restrict counts, int32_t *restrict sums) {
#pragma omp parallel
  for (size_t start = 0; start < ROWS; start += BLOCK)
#pragma omp for schedule(static) nowait /* a thread keeps the same trees throughout */
    for (int tree = 0; tree < n_trees; tree++) {
      uint32_t leaves[BLOCK];
      find_leaves(columns + start, seeds[tree], leaves);
      for (int row = 0; row < BLOCK; row++) counts[tree * LEAVES + leaves[row]]++;
    }
#pragma omp parallel for
  for (size_t start = 0; start < ROWS; start += BLOCK)
    for (int tree = 0; tree < n_trees; tree++) {
      uint32_t leaves[BLOCK];
      find_leaves(columns + start, seeds[tree], leaves);
      for (int row = 0; row < BLOCK; row++) sums[start + row] += counts[tree * LEAVES + leaves[row]];
    }
}
