"""Stages that a workload names without writing OpenCL. Their kernels are the templates in kernels/stages."""
