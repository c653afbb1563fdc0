// Puts the last TAPS samples of a chain into the ring that fir.cl reads. A short chain leaves older ones in place.
KERNEL(PARAMETERS) {
    if (!IS_INSIDE(0))
        return;
    const long sample = (long)records * LENGTH - TAPS + COLUMN(0);
    const uint oldest = records_before % TAPS * (LENGTH % TAPS) % TAPS;
    const uint place = ROW(0) * TAPS + (uint)((oldest + TAPS + sample) % TAPS);
    if (sample >= 0)
        history[place] = INPUT(sample / LENGTH, ROW(0), sample % LENGTH);
    else if (after_gap)
        history[place] = 0.0f;
}
