"""Sources for what users have. There is a file for each library or kind of file."""
