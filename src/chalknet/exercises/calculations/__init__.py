"""Step-by-step calculations, and the mistakes injected into them."""
