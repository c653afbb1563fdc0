// Reductions that leave out NaN. A partial result is a value, and beside it a count or a position as a uint's bits.

INLINE float2 partial(float value, uint number) { return (float2)(value, as_float(number)); }

INLINE float2 no_sum(void) { return partial(0.0f, 0); }
INLINE float2 one_sum(float value, uint position) { return partial(isnan(value) ? 0.0f : value, !isnan(value)); }
INLINE float2 joined_sum(float2 a, float2 b) { return partial(a.x + b.x, as_uint(a.y) + as_uint(b.y)); }

INLINE float2 no_max(void) { return partial(NAN, 0); }
INLINE float2 one_max(float value, uint position) { return partial(value, 0); }
INLINE float2 joined_max(float2 a, float2 b) { return partial(fmax(a.x, b.x), 0); }

INLINE float2 no_min(void) { return partial(NAN, 0); }
INLINE float2 one_min(float value, uint position) { return partial(value, 0); }
INLINE float2 joined_min(float2 a, float2 b) { return partial(fmin(a.x, b.x), 0); }

// Of equal values, the first counts.
INLINE float2 no_argmax(void) { return partial(NAN, 0); }
INLINE float2 one_argmax(float value, uint position) { return partial(value, position); }
INLINE float2 joined_argmax(float2 a, float2 b) {
    return (isnan(a.x) || b.x > a.x || (b.x == a.x && as_uint(b.y) < as_uint(a.y))) ? b : a;
}
