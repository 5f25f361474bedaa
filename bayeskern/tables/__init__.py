"""Tables as people save them, and their encoding for estimators."""
