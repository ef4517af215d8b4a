"""gloam beside its peers."""
