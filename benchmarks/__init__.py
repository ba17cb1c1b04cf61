"""Timings of every public function and command, beside their peers: ``python -m benchmarks``."""
