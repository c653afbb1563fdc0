"""Another program, as a layer, the tracer or an imported trace shows it."""
