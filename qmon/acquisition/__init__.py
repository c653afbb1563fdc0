"""The ring rule: buffers, instruments, schedule and sizing. It reads no clock and calls no OpenCL."""
