"""Facts: the record, the files they come from, and their table."""
