"""The last step: runs, pauses and reversals from the tracks."""
