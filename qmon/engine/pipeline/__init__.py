"""The queues, buffers and commands that run one workload."""
