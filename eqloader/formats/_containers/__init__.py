"""What lists and opens files: a folder, a zip, a tar or a URL."""
