"""Ahead-of-time compilation: kernel declarations become cubins and C++. Knows no operator."""
