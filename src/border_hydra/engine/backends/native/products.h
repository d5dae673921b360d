// Matrix products. A tile of ROWS rows and VECTORS vectors is summed in registers.

#if defined(__AVX512F__)
constexpr int LANES = 16;
#define ZIPPED(i) PAIRS_4(i), PAIRS_4(i + 4)
#elif defined(__AVX__)
constexpr int LANES = 8;
#define ZIPPED(i) PAIRS_4(i)
#else
constexpr int LANES = 4;
#define ZIPPED(i) PAIRS_2(i)
#endif
#define PAIRS_2(i) i, i + LANES, i + 1, i + 1 + LANES
#define PAIRS_4(i) PAIRS_2(i), PAIRS_2(i + 2)

#if defined(__AVX512F__) || defined(__aarch64__)  // which have 32 registers
constexpr int ROWS = 6, VECTORS = 4;
#else
constexpr int ROWS = 6, VECTORS = 2;
#endif
constexpr int PANEL = VECTORS * LANES;

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define AT(pointer) (*(Vector*)(pointer))

#ifdef __clang__
#define ZIP(a, b, from) __builtin_shufflevector(a, b, ZIPPED(from))
#else
typedef int Places __attribute__((vector_size(4 * LANES)));
#define ZIP(a, b, from) __builtin_shuffle(a, b, Places{ZIPPED(from)})
#endif

// Transposes a square of LANES rows into a panel. Zipping its halves log2(LANES) times does that.
SHARED void turn(const float* from, long stride, float* panel) {
  Vector rows[LANES], zipped[LANES];
  UNROLL for (int i = 0; i < LANES; i++) rows[i] = AT(from + i * stride);
  UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
    UNROLL for (int i = 0; i < LANES / 2; i++) {
      zipped[2 * i] = ZIP(rows[i], rows[i + LANES / 2], 0);
      zipped[2 * i + 1] = ZIP(rows[i], rows[i + LANES / 2], LANES / 2);
    }
    UNROLL for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
  }
  UNROLL for (int i = 0; i < LANES; i++) AT(panel + i * PANEL) = rows[i];
}

// Copies W columns of b side by side, with zeros up to a whole vector. BK and BN are b's strides.
template <int W, long K, long BK, long BN> SHARED void pack(const float* b, float* panel) {
  constexpr long WHOLE = W / LANES * LANES, DONE = BN == 1 ? K : BK == 1 ? K / LANES * LANES : 0;
  for (long k = 0; k < DONE; k += BN == 1 ? 1 : LANES)
    for (long j = 0; j < WHOLE; j += LANES) {
      if (BN == 1) AT(panel + k * PANEL + j) = AT(b + k * BK + j);
      else turn(b + k + j * BN, BN, panel + k * PANEL + j);
    }
  for (long k = WHOLE < W ? 0 : DONE; k < K; k++) {
    if (WHOLE < W) AT(panel + k * PANEL + WHOLE) = Vector{};
    for (long j = k < DONE ? WHOLE : 0; j < W; j++) panel[k * PANEL + j] = b[k * BK + j * BN];
  }
}

template <int R, int C, long K, long AM, long AK, long BK>
SHARED void multiply(const float* a, const float* b, float* tile) {
  // It takes eight separate sums to keep the processor busy, so a small tile deals its terms out to several.
  constexpr int WAYS = R * C <= 2 && K % 4 == 0 ? 4 : R * C <= 4 && K % 2 == 0 ? 2 : 1;
  Vector sums[WAYS * R][C];
  UNROLL for (int i = 0; i < WAYS * R; i++) UNROLL for (int j = 0; j < C; j++) sums[i][j] = Vector{};
  for (long k = 0; k < K; k += WAYS)
    UNROLL for (int way = 0; way < WAYS; way++, a += AK, b += BK) {
      if (AK > 64) __builtin_prefetch(a + 8 * AK), __builtin_prefetch(a + 8 * AK + (R - 1) * AM);
      UNROLL for (int i = 0; i < R; i++)
        UNROLL for (int j = 0; j < C; j++) sums[way * R + i][j] += a[i * AM] * AT(b + j * LANES);
    }
  UNROLL for (int i = R; i < WAYS * R; i++) UNROLL for (int j = 0; j < C; j++) sums[i % R][j] += sums[i][j];
  UNROLL for (int i = 0; i < R; i++) UNROLL for (int j = 0; j < C; j++) AT(tile + i * PANEL + j * LANES) = sums[i][j];
}

// Multiplies one row by LANES columns that are each contiguous, with vectors along the sums. That spares transposing b.
template <long K, long BN> SHARED void dots(const float* a, const float* b, float* tile) {
  Vector sums[LANES];
  UNROLL for (int j = 0; j < LANES; j++) sums[j] = Vector{};
  for (long k = 0; k < K; k += LANES) UNROLL for (int j = 0; j < LANES; j++) sums[j] += AT(a + k) * AT(b + j * BN + k);
  UNROLL for (int round = 1; round <= __builtin_ctz(LANES); round++)  // each halves the vectors, and their terms
    UNROLL for (int j = 0; j < LANES >> round; j++) {
      Vector first = sums[j], second = sums[j + (LANES >> round)];
      sums[j] = ZIP(first, second, 0) + ZIP(first, second, LANES / 2);
    }
  AT(tile) = sums[0];
}

template <int N> struct Width { static constexpr int value = N; };

template <long M, int W, long K, long AM, long AK, long BK, long BN, class Finish>
INLINE void columns(const float* a, const float* b, float* panel, long n, Finish finish) {
  constexpr int C = (W + LANES - 1) / LANES;
  // Rows that are far apart would evict each other from the cache, which matters if they are read again.
  constexpr bool PACKED = BN != 1 || W % LANES || (BK > PANEL && BK * K > 4096 && M > ROWS);
  constexpr long STRIDE = PACKED ? PANEL : BK;
  alignas(64) float tile[ROWS * PANEL];
  if constexpr (M <= ROWS && AK == 1 && BK == 1 && K % LANES == 0 && W % LANES == 0) {
    for (long j = 0; j < W; j += LANES)
      for (long i = 0; i < M; i++) dots<K, BN>(a + i * AM, b + j * BN, tile + i * PANEL + j);
    return finish(tile, 0, n, M, Width<W>{});
  }
  if constexpr (PACKED) pack<W, K, BK, BN>(b, panel), b = panel;
  for (long m = 0; m < M; m += ROWS) {
    long rows = M - m < ROWS ? M - m : ROWS;
    if constexpr (M >= ROWS) if (rows == ROWS) multiply<ROWS, C, K, AM, AK, STRIDE>(a + m * AM, b, tile);
    if constexpr (M % ROWS != 0) if (rows < ROWS) multiply<M % ROWS, C, K, AM, AK, STRIDE>(a + m * AM, b, tile);
    finish(tile, m, n, rows, Width<W>{});
  }
}

// a (M, K) times b (K, N), with strides AM, AK, BK and BN. `finish` is given each tile of the result. Only the columns
// from `first` to `stop` are computed, and both are multiples of PANEL unless `stop` is past the last.
template <long M, long N, long K, long AM, long AK, long BK, long BN, class Finish>
INLINE void product(const float* a, const float* b, float* panel, long first, long stop, Finish finish) {
  constexpr long WHOLE = N / PANEL * PANEL;
  if constexpr (WHOLE > 0)
    for (long n = first; n < WHOLE && n < stop; n += PANEL)
      columns<M, PANEL, K, AM, AK, BK, BN>(a, b + n * BN, panel, n, finish);
  if constexpr (WHOLE < N)
    if (stop > WHOLE) columns<M, N - WHOLE, K, AM, AK, BK, BN>(a, b + WHOLE * BN, panel, WHOLE, finish);
}
