"""Many movies as one study: its sheet, running it, comparing its conditions, and its report."""
