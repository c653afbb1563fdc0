"""Everything that touches OpenCL."""
