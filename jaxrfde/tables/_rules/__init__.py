"""Relations between columns that every answer keeps."""
