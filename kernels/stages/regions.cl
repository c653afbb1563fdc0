// Map: the sum of every LANES-th value in a rectangle. `boxes` holds the top, left, height and width of each.
// NaN is left out.
MAP(OUT) {
    global const uint *box = boxes + row / LANES % REGIONS * 4;
    const uint top = row / (LANES * REGIONS) * ROWS + box[0], width = box[3];
    OUT sum = 0.0f;
    for (uint index = row % LANES; index < box[2] * width; index += LANES) {
        const OUT value = INPUT(record, top + index / width, box[1] + index % width);
        sum += any(isnan(AS_COMPLEX(value))) ? (OUT)0.0f : value;
    }
    return sum;
}
