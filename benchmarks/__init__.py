"""Speed, measured beside peers in one run (`python -m benchmarks`), and the longer studies behind the docs' figures."""
