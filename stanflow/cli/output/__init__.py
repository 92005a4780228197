"""The output folder: its ledger, its fit and report, its kept versions and its live pages."""
