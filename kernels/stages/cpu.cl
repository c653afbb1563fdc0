// PoCL calls built-in functions where it cannot inline them, which makes the small ones ten times slower than these.
#undef mad
#undef min
#undef max
#undef clamp
#undef fabs
#undef fmax
#undef fmin
#undef isnan
#undef isfinite
#define mad(a, b, c) ((a) * (b) + (c))
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define clamp(value, low, high) min(max(value, low), high)
#define fabs(value) max(value, -(value))
#define fmax(a, b) ((a) > (b) || isnan(b) ? (a) : (b))
#define fmin(a, b) ((a) < (b) || isnan(b) ? (a) : (b))
#define isnan(value) ((value) != (value))
#define isfinite(value) ((value) - (value) == 0.0f)
