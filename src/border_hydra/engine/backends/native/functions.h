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
// Limits the size of an x that has the limit's sign. It is one instruction, but may replace a NaN.
INLINE float up_to(float x, float limit) {
  return bits<float>(bits<unsigned>(x) < bits<unsigned>(limit) ? bits<unsigned>(x) : bits<unsigned>(limit));
}
INLINE float between(float a, float b, float w) {  // exact at both ends
  bool from_a = __builtin_fabsf(w) < 0.5f;
  return pick(from_a, a, b) + pick(from_a, w, w - 1) * (b - a);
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

INLINE float expm1_of_negative(float x) {  // all that ELU needs: e^x - 1 = 2^n (e^r - 1) + 2^n - 1
  x = up_to(x, -20);
  float shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
  float power = bits<float>((bits<unsigned>(shifted) + 127u) << 23);
  return power * expm1_near_zero(x - n * LN2_HEAD - n * LN2_TAIL) + (power - 1);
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

INLINE float tanh_(float x) {  // the rational function of this degree with the least relative error up to 9
  float s = up_to(x * x, 100);
  float top = x * horner(s, 1.f, 0.133839801f, 0.00349899614f, 2.0661264e-05f, 1.34198253e-08f);
  float bottom = horner(s, 1.f, 0.46717301f, 0.0258902069f, 0.000329103845f, 7.80473044e-07f);
  top = bottom < top ? bottom : top;  // the quotient passes 1 before x reaches 10
  return (top < -bottom ? -bottom : top) / bottom;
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
