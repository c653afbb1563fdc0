"""The live plots of throughput, buffers in use and latency."""
