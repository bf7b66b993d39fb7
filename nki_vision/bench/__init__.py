"""Calls stated as data, their timings, and the tables and plots of those."""
