"""Users' own ground truth, and the benchmarks that third parties declare."""
