// Totals since the last reset, for each record, where a record has enough values to fill the device.
KERNEL(PARAMETERS, global OUT *output) {
    if (!IS_INSIDE(0))
        return;
    global TOTAL *totals = (global TOTAL *)state;
    TOTAL total = totals[PLACE(0)];
    for (size_t record = 0; record < records; record++) {
        total = ADDED(total, TERM(record, ROW(0), COLUMN(0)));
        output[record * SIZE + PLACE(0)] = RESULT(total, (PART)(0));
    }
    totals[PLACE(0)] = total;
}
