"""Neurofilaments: from a click to tracks, runs and kymographs."""
