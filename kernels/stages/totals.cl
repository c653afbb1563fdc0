// What accumulate.cl adds up: a `part` for some records, and a `total` for any number of them.

typedef float2 mean_part;  // a sum, and how many values it has
typedef struct {
    float sum, residual;
    ulong values;
} mean_total;

INLINE mean_part mean_of_one(float value) { return isfinite(value) ? (float2)(value, 1.0f) : (float2)(0.0f); }

INLINE mean_total mean_added(mean_total total, mean_part part) {
    const float sum = total.sum + part.x, small = SUM_ERROR(total.sum, part.x, sum) + total.residual;
    const float nearest = sum + small;
    const mean_total added = {nearest, small - (nearest - sum), total.values + (uint)part.y};
    return added;
}

INLINE float mean_result(mean_total total, mean_part part) {
    return (total.sum + (total.residual + part.x)) / ((float)total.values + part.y);
}

typedef ulong count_part;
typedef ulong count_total;

INLINE count_part count_of_one(uint counted) { return counted; }
INLINE count_total count_added(count_total total, count_part part) { return total + part; }
INLINE ulong count_result(count_total total, count_part part) { return total + part; }
