// Map: KEPT values along the last axis, from START on. Zeros stand for those past its end.
OUT NAME(PARAMETERS, size_t record, uint at) {
    const uint column = START + at % KEPT;
    if (START + KEPT > LENGTH && column >= LENGTH)
        return (OUT)(0.0f);
    return INPUT(record, at / KEPT * LENGTH + column);
}
