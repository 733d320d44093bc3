"""Worker processes: new interpreters that run one function on many arguments."""
