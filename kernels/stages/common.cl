// The ready stages are templates. qmon includes one for each use, with these macros defined around it:
//   NAME, PARAMETERS            the function's name, and its arguments with those of the stages fused into it
//   INPUT(record, row, column)  a value of the stage's input, which those stages may compute inline
//   FLAT(record, at)            the same, by its position in the whole array
//   OPERAND(record, row, column)  a value of a second input
//   LENGTH, OUT_LENGTH          the size of the input's last axis, and of the output's. All other axes count as rows.
//   OUT, SIZE                   the type of an output value, and how many a record has
// A MAP gives one output value. A KERNEL runs over the values of a record, and over the records of a chain.

// A compiler could otherwise round a loop's first iterations unlike its last, and results would depend on the batch.
#pragma OPENCL FP_CONTRACT OFF

#define INLINE static inline __attribute__((always_inline))
// A column has the width of a pointer, so that a constant step along a row becomes a load's constant offset.
#define MAP(type) INLINE type NAME(PARAMETERS, size_t record, uint row, size_t column)
#define KERNEL kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void NAME

// The place of a work-item's kth value, in a kernel with HELD values for each. Past the end, it is the last place.
#define WANTED(k) ((uint)(get_group_id(0) % CHUNKS * HELD + (k)) * ITEMS + (uint)get_local_id(0))
#define IS_INSIDE(k) (SPAN % (HELD * ITEMS) == 0 || WANTED(k) < SPAN)
#define WITHIN(k) (IS_INSIDE(k) ? WANTED(k) : SPAN - 1)
#define ROW(k) (SPAN == OUT_LENGTH ? (uint)get_group_id(0) / CHUNKS : WITHIN(k) / OUT_LENGTH)
#define COLUMN(k) (SPAN == OUT_LENGTH ? WITHIN(k) : WITHIN(k) % OUT_LENGTH)
#define PLACE(k) ((size_t)((uint)get_group_id(0) / CHUNKS) * SPAN + WITHIN(k))

INLINE float2 times(float2 a, float2 b) { return (float2)(mad(a.x, b.x, -a.y * b.y), mad(a.x, b.y, a.y * b.x)); }
INLINE float2 times_minus_i(float2 a) { return (float2)(a.y, -a.x); }
INLINE bool is_finite(float2 value) { return isfinite(value.x) && isfinite(value.y); }

// What the sum of a and b lost when it was rounded to `sum`.
#define SUM_ERROR(a, b, sum) (((a) - ((sum) - ((sum) - (a)))) + ((b) - ((sum) - (a))))
