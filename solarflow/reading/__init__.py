"""What the readers share: descriptions, keywords, and the steps from a `Scan` to an observation."""
