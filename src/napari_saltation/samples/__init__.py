"""Simulated movies whose truth is known."""
