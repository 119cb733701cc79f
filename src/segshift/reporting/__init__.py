"""The run's report and the sweep's tables."""
