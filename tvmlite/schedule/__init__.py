"""Schedules: reshaping a program's loops and buffers without changing its result."""
