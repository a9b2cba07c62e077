"""Writers that save an Arrow table as CSV, JSON, Parquet or xlsx."""
