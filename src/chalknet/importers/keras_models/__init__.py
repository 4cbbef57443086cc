"""The importer of Keras 3 files."""
