"""Marginal likelihoods and Bayes factors, by bridge sampling."""
