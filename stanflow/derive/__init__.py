"""From a program's tree to the role of each term, and on to derived Stan programs."""
