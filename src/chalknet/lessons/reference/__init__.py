"""The appendix, the code listings, and the comparison of notations."""
