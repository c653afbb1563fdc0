"""How each kind of source hands its records to the scheduler."""
