"""Movies, tables and saved settings, in and out of files."""
