"""The forward pass, the Jacobian, and transformations of trained parameters."""
