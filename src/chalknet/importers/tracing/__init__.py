"""Framework-independent tracing: `TracedTensor`, its steps, and their conversion to a `Model`."""
