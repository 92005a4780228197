"""What the terms of a plain program mean: outcomes, roles, sites and their laws."""
