"""A table in memory: its columns, and how their text becomes numbers, dates or labels."""
