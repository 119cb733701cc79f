"""The public functions. Import them from `segshift` itself."""
