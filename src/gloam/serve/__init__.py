"""The HTTP server behind `gloam serve`."""
