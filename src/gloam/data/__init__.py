"""The Dataset type and one reader for each label format."""
