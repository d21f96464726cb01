"""What the end-to-end tests, the framework tests and the benchmarks share."""
