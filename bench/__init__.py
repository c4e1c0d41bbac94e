"""The benchmarks behind docs/performance.md. `bench/run --help` explains them."""
