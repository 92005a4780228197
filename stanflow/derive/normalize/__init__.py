"""Passes that rewrite a program into a few plain forms, and keep its log density."""
