// Takes a time in proportion to `turns`: each step of this xorshift needs the one before it.
// It never returns 0 for a state other than 0, which a compiler cannot know, so testing for 0 keeps the loop alive.
uint spun(uint state, ulong turns) {
    for (ulong turn = 0; turn < turns; turn++) {
        state ^= state << 13;
        state ^= state >> 17;
        state ^= state << 5;
    }
    return state;
}
