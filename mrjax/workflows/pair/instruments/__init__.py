"""Choosing a pair's instruments: clumping, proxies, and learning what clumping selects."""
