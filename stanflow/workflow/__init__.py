"""The steps of a fit, a report and a comparison, in the order that they run.

ArviZ and matplotlib take most of a small run's time to import, so each function imports what it
needs where it first needs it.
"""
