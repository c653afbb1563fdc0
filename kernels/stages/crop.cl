// Map: the values along the last axis from START on. Zeros stand for those past its end.
MAP(OUT) {
    if (START + OUT_LENGTH > LENGTH && START + (uint)column >= LENGTH)
        return (OUT)(0.0f);
    return INPUT(record, row, START + column);
}
