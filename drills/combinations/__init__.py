"""Every pair of features on some route, under faults and an operator, with a ledger that counts calls."""
