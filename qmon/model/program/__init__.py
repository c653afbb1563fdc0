"""Another program, as the OpenCL layer, the tracer or an imported trace shows it."""
