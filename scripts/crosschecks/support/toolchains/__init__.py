"""Real converters. Each module runs in its tool's own environment, as `python -m MODULE JOB...`."""
