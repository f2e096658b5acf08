"""Real servers, generated data and an HTTP client, shared by the tests, the demo and the benchmarks."""
