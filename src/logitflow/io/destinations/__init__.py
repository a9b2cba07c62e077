"""Where scores go: a file, a directory of runs, or a database table. A write is atomic."""
