"""What else the computer was doing while a run lost records."""
