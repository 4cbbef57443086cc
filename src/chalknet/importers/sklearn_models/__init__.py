"""The importer of scikit-learn estimators."""
