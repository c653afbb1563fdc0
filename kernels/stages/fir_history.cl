// Puts the last TAPS samples of a chain into the ring that fir.cl reads. A short chain leaves older ones in place.
kernel void NAME(PARAMETERS) {
    const uint at = get_global_id(0), row = at / TAPS;
    if (at >= SIZE)
        return;
    const long sample = (long)records * LENGTH - TAPS + at % TAPS;
    const uint start = records_before % TAPS * (LENGTH % TAPS) % TAPS;
    const uint place = row * TAPS + (uint)((start + TAPS + sample) % TAPS);
    if (sample >= 0)
        history[place] = INPUT(sample / LENGTH, row * LENGTH + (uint)(sample % LENGTH));
    else if (after_gap)
        history[place] = 0.0f;
}
