"""One reader for each instrument. Each makes a `Scan` of its files."""
