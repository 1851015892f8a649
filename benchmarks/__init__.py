"""Timings on a GPU. docs/performance.md has the method."""
