"""What every layer shares: errors, settings, classes, files and progress."""
