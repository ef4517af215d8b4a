"""The commands that judge a model: eval, compare and stress."""
