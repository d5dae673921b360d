// What every native program starts with. It includes no header, so that it builds quickly, and it names no
// instruction: the compiler's vector types serve AVX-512, AVX2, SSE and NEON alike.

#define INLINE static inline __attribute__((always_inline))
#define SHARED static __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 16")

// Functions of one element. They have no branches and call nothing, so a loop over them becomes vector code.

template <class To, class From> INLINE To bits(From x) {
  To y;
  __builtin_memcpy(&y, &x, sizeof y);
  return y;
}

// By masking bits, as a compiler may turn a chain of `?:` into jumps that it then cannot vectorise.
template <class A, class B> INLINE auto pick(bool first, A a, B b) { return first ? a : b; }
INLINE float pick(bool first, float a, float b) {
  int mask = -int(first);
  return bits<float>((bits<int>(a) & mask) | (bits<int>(b) & ~mask));
}

template <class A, class B> INLINE auto greater(A a, B b) { return pick((a > b) | (a != a), a, b); }  // NaN wins
template <class A, class B> INLINE auto lesser(A a, B b) { return pick((a < b) | (a != a), a, b); }
INLINE float between(float a, float b, float w) {  // exact at both ends
  return pick(__builtin_fabsf(w) < 0.5f, a + w * (b - a), b - (b - a) * (1 - w));
}

INLINE float horner(float, float c) { return c; }
template <class... More> INLINE float horner(float x, float c, More... more) { return c + x * horner(x, more...); }

constexpr float INF = __builtin_inff(), LN2_HEAD = 0x1.62e4p-1f, LN2_TAIL = 0x1.7f7d1cp-20f;

INLINE float expm1_near_zero(float r) {  // Taylor's series, for |r| up to ln(2)/2
  return r + r * r * horner(r, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040);
}

INLINE float exp_(float x) {  // e^x = 2^n e^r
  x = pick(x < -110, -110.f, pick(x > 90, 90.f, x));
  float shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;  // the sum has no bits for a fraction
  int power = bits<unsigned>(shifted) - bits<unsigned>(0x1.8p23f), half = power >> 1;
  float y = 1 + expm1_near_zero(x - n * LN2_HEAD - n * LN2_TAIL);
  return y * bits<float>((half + 127u) << 23) * bits<float>((power - half + 127u) << 23);  // 2^n may not fit
}

INLINE float expm1_(float x) {
  return pick(__builtin_fabsf(x) < 0.35f, expm1_near_zero(x), exp_(x) - 1);
}

INLINE float log_(float x) {  // x = 2^n m with m near 1, and ln(m) = 2 atanh((m - 1) / (m + 1))
  bool tiny = x < 0x1p-126f;
  unsigned all = bits<unsigned>(pick(tiny, x * 0x1p23f, x));
  int power = int(all - bits<unsigned>(0.70710678f)) >> 23;
  float m = bits<float>(all - (unsigned(power) << 23)), n = power - 23 * tiny, s = (m - 1) / (m + 1);
  float y = n * LN2_HEAD + (s * horner(s * s, 2.f, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9) + n * LN2_TAIL);
  return pick(x < 0, __builtin_nanf(""), pick(x == 0, -INF, pick(x < INF, y, x)));
}

INLINE float log1p_(float x) {  // the quotient makes up for what the sum lost
  float sum = 1 + x, y = log_(sum) * (x / (sum - 1));
  return pick((sum == 1) | (x == INF), x, y);
}

INLINE float tanh_(float x) {
  float size = __builtin_fabsf(x), e = expm1_(2 * pick(size > 10, 10.f, size));
  return __builtin_copysignf(e / (e + 2), x);
}

INLINE float sin_of_half_turns(double t) {  // sin(pi t) = (-1)^n sin(pi (t - n))
  double n = t + 0x1.8p52 - 0x1.8p52, pairs = t / 2 + 0x1.8p52 - 0x1.8p52;
  float r = (n == 2 * pairs ? t - n : n - t) * 3.141592653589793;
  return r * horner(r * r, 1.f, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880, -1.f / 39916800, 1.f / 6227020800);
}
INLINE float sin_(float x) { return sin_of_half_turns(x * 0.3183098861837907); }
INLINE float cos_(float x) { return sin_of_half_turns(x * 0.3183098861837907 + 0.5); }

INLINE float erf_(float x) {  // Taylor's series near 0, and elsewhere Abramowitz and Stegun's 7.1.26
  float size = __builtin_fabsf(x), t = 1 / (1 + 0.3275911f * size);
  float near = 1.12837917f * x * horner(x * x, 1.f, -1.f / 3, 1.f / 10, -1.f / 42, 1.f / 216, -1.f / 1320);
  float tail = t * horner(t, 0.254829592f, -0.284496736f, 1.421413741f, -1.453152027f, 1.061405429f);
  float far = __builtin_copysignf(1 - tail * exp_(-x * x), x);
  return pick(size < 0.5f, near, far);
}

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
  Vector sums[R][C];
  UNROLL for (int i = 0; i < R; i++) UNROLL for (int j = 0; j < C; j++) sums[i][j] = Vector{};
  for (long k = 0; k < K; k++, a += AK, b += BK) {
    if (AK > 64) __builtin_prefetch(a + 8 * AK), __builtin_prefetch(a + 8 * AK + (R - 1) * AM);
    UNROLL for (int i = 0; i < R; i++) UNROLL for (int j = 0; j < C; j++) sums[i][j] += a[i * AM] * AT(b + j * LANES);
  }
  UNROLL for (int i = 0; i < R; i++) UNROLL for (int j = 0; j < C; j++) AT(tile + i * PANEL + j * LANES) = sums[i][j];
}

template <int N> struct Width { static constexpr int value = N; };

template <long M, int W, long K, long AM, long AK, long BK, long BN, class Finish>
INLINE void columns(const float* a, const float* b, float* panel, long n, Finish finish) {
  constexpr int C = (W + LANES - 1) / LANES;
  // Rows that are far apart would evict each other from the cache, which matters if they are read again.
  constexpr bool PACKED = BN != 1 || W % LANES || (BK > PANEL && M > ROWS);
  constexpr long STRIDE = PACKED ? PANEL : BK;
  if constexpr (PACKED) pack<W, K, BK, BN>(b, panel), b = panel;
  alignas(64) float tile[ROWS * PANEL];
  for (long m = 0; m < M; m += ROWS) {
    long rows = M - m < ROWS ? M - m : ROWS;
    if constexpr (M >= ROWS) if (rows == ROWS) multiply<ROWS, C, K, AM, AK, STRIDE>(a + m * AM, b, tile);
    if constexpr (M % ROWS != 0) if (rows < ROWS) multiply<M % ROWS, C, K, AM, AK, STRIDE>(a + m * AM, b, tile);
    finish(tile, m, n, rows, Width<W>{});
  }
}

// a (M, K) times b (K, N), with strides AM, AK, BK and BN. `finish` is given each tile of the result.
template <long M, long N, long K, long AM, long AK, long BK, long BN, class Finish>
INLINE void product(const float* a, const float* b, float* panel, Finish finish) {
  constexpr long WHOLE = N / PANEL * PANEL;
  if constexpr (WHOLE > 0)
    for (long n = 0; n < WHOLE; n += PANEL) columns<M, PANEL, K, AM, AK, BK, BN>(a, b + n * BN, panel, n, finish);
  if constexpr (WHOLE < N) columns<M, N - WHOLE, K, AM, AK, BK, BN>(a, b + WHOLE * BN, panel, WHOLE, finish);
}
