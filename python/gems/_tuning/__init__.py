"""Fits the cost model to a GPU: `python -m gems tune`. docs/tuning.md has the method."""
