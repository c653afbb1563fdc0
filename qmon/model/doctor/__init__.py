"""What the doctor's probes saw."""
