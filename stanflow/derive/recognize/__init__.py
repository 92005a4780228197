"""Finds a program's outcomes, each term's role, and each observation's distribution.

The *law* of an observation is its distribution, as one of the classes in `sites.laws`. A *site* is
the group of statements that give one observation its law.
"""
