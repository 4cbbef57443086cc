"""One interpreter of scalar expressions, and the number domains that it computes in."""
