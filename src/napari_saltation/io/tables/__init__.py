"""Tables in CSV and Parquet files, ours and those of other programs."""
