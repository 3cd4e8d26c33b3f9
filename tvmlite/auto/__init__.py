"""Choosing schedules automatically."""
