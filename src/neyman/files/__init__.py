"""Tables and physics formats, and saved models."""
