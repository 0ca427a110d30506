"""Schedules and traces to look at, with their diagnosis and their profile."""
