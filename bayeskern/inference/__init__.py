"""What every engine is, and the posteriors that they return."""
