"""The importer of torch modules."""
