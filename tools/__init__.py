"""Development commands. None of this ships in the package."""
