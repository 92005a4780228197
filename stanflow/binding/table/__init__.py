"""Reading tables, and turning the text of their columns into numbers, dates or labels."""
