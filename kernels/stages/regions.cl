// Map: the sum of every LANES-th value in a rectangle. `boxes` holds the top, left, height and width of each.
OUT NAME(PARAMETERS, size_t record, uint at) {
    global const uint *box = boxes + at / LANES % REGIONS * 4;
    const uint corner = at / (LANES * REGIONS) * PLANE + box[0] * LENGTH + box[1], width = box[3];
    OUT sum = 0.0f;
    for (uint index = at % LANES; index < box[2] * width; index += LANES)
        sum += INPUT(record, corner + index / width * LENGTH + index % width);
    return sum;
}
