"""The ring rule, with no clock: buffers, the ledger, and how instruments fill them."""
