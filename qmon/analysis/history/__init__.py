"""What is known of a run so far, in bounded memory."""
